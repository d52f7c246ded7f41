"""The shipped model on scikit-learn's diabetes table, beside ridge and the PyTorch reference."""

import time

import numpy as np
import torch
from sklearn.datasets import load_diabetes

from icl_cp import (
    ICLConformalRegressor,
    RidgeConformalRegressor,
    SplitRidgeConformalRegressor,
    checkpoint,
    metrics,
)
from icl_cp_kernels import lsa_ranks
from icl_cp_kernels.parity import assert_parity

CONTEXT_ROWS = 60
SHUFFLES = 20

X, y = load_diabetes(return_X_y=True)
X = X / X.std(0)  # so that the ridge baselines' penalty of 1 is a sensible one
rng = np.random.default_rng(0)
splits = [np.split(rng.permutation(len(y)), [CONTEXT_ROWS]) for _ in range(SHUFFLES)]
context, held_out = splits[0]

print(f"90% intervals from {CONTEXT_ROWS} patients (the first run compiles the kernels)")
model = ICLConformalRegressor().fit(X[context], y[context])
shown = held_out[:5]
for row, centre, (lower, upper) in zip(shown, *model.predict_with_interval(X[shown]), strict=True):
    print(
        f"  prediction {centre:5.0f}   interval [{lower:4.0f}, {upper:4.0f}]   truth {y[row]:4.0f}"
    )

print(f"\nOn the other {len(held_out)} patients, over {SHUFFLES} shuffles")
for name, method in {
    "full CP, in-context": ICLConformalRegressor(),
    "full CP, exact ridge": RidgeConformalRegressor(),
    "split CP, ridge": SplitRidgeConformalRegressor(),
}.items():
    intervals = np.concatenate([method.fit(X[a], y[a]).predict_interval(X[b]) for a, b in splits])
    coverage = metrics.coverage(np.concatenate([y[b] for _, b in splits]), intervals)[0]
    width = np.median(metrics.widths(intervals))
    print(f"  {name:22} coverage {coverage:.1%}   median width {width:.0f}")

print("\nRanks of 1,024 candidate labels for each of 16 patients")
network, _ = checkpoint.load(checkpoint.shipped_path("linear"))
arrays = (X[context], y[context], X[held_out[:16]], np.linspace(-100, 450, 1024))
tensors = (*map(torch.from_numpy, arrays), *network.standardized_weights(*X[context].shape))
ranks = lsa_ranks(*tensors, standardize=True, isotropic=True)
assert_parity(ranks, *tensors, standardize=True, sample=2000)
for backend in ("cpu", "reference"):
    start = time.perf_counter()
    lsa_ranks(*tensors, standardize=True, isotropic=True, backend=backend)
    print(f"  {backend:10} {1e3 * (time.perf_counter() - start):8.1f} ms")
