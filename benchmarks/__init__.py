"""The benchmark suite. See docs/benchmarks.md."""

import os

# asv forks after importing the suite, and CUDA's usual check for a device does not survive a fork.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
