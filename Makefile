PYTHON ?= python3
BIN := .venv/bin

LOWEST ?= .venv/lowest

.PHONY: setup demo test test-lowest

setup: .venv/installed .venv/triton-3.6.0/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The oldest supported Triton, which the tests run beside the installed one.
.venv/triton-3.6.0/installed: | .venv/installed
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(@D) \
		"triton==3.6.0; sys_platform == 'linux'"
	mkdir -p $(@D) && touch $@

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The tests at the floor of every range in pyproject.toml. It downloads a CUDA build of PyTorch,
# so CI leaves it out. That build's Triton is too old; `make test` covers the oldest supported.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python \
		--resolution lowest-direct --editable .
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python \
		asv build hatchling hypothesis mapie polars pytest pytest-benchmark virtualenv
	$(LOWEST)/bin/pytest tests --ignore tests/gpu
