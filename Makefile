# Each target installs what it needs into a virtual environment, once.
PYTHON ?= python3
VENV ?= .venv
# CuPy's extra for the driver's CUDA version, if there is a driver. `make GPU=` leaves it out.
# CUDA 13 dropped the cards below compute capability 7.5.
OLD_CARD = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '$$1 + 0 && $$1 < 7.5')
DRIVER = $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA[A-Z ]* Version: *(1[23]).*/cuda\1/p')
GPU ?= $(if $(DRIVER),$(if $(OLD_CARD),cuda12,$(DRIVER)))
CUDA_VENV ?= .venv-cuda
EXTRAS := dask,delta,hdf5,netcdf,plot,remote,safetensors,zarr

RUN := $(VENV)/bin/python -m
ON_STAND_IN := tests/cuda_on_cpu/run
INSTALL := $(RUN) pip install --quiet
# The stamps that say a dependency group is installed.
needs = $(addprefix $(VENV)/.group-,$(1))

.PHONY: help demo test test-all test-cuda lint bench bench-quick bench-docs wheel
# Keep the stamps that are only steps towards another.
.SECONDARY:

help: ## List the targets
	@sed -nE 's/^([a-z-]+):.*## (.*)/make \1:\2/p' Makefile | awk -F: '{printf "%-18s%s\n", $$1, $$2}'

demo: $(VENV)/.installed ## Reduce the digits and a large matrix
	$(VENV)/bin/xpca demo

test: $(call needs,test) ## Run the tests; ARGS go to pytest
	$(RUN) pytest $(ARGS)

test-all: $(call needs,test integrations) ## The same, with PyTorch, JAX and the examples' libraries
	$(RUN) pytest $(ARGS)

test-cuda: ## Run the GPU tests on CuPy without a GPU; needs g++ 12 on x86-64 Linux
	@command -v g++ >/dev/null || { echo "Install g++, which compiles CuPy's kernels." >&2; exit 1; }
	$(MAKE) VENV=$(CUDA_VENV) GPU= $(CUDA_VENV)/.cuda-on-cpu
	$(ON_STAND_IN) $(CUDA_VENV)/bin/python -m pytest -m gpu $(ARGS)
ifndef ARGS
	$(ON_STAND_IN) $(CUDA_VENV)/bin/python -m pytest -q bench/cases/test_gpu_counts.py
	PYTHON=$(CUDA_VENV)/bin/python OUT=$(CUDA_VENV)/benchmarks $(ON_STAND_IN) bench/gpu.sh --quick
endif

lint: $(call needs,dev) ## Run ruff and mypy
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy

bench: $(call needs,test integrations peers) ## Run the benchmarks; ARGS go to pytest
	mkdir -p .benchmarks
	$(RUN) pytest bench --benchmark-json=.benchmarks/cpu.json $(ARGS)

bench-quick: $(call needs,test integrations peers) ## Check on tiny inputs that the benchmarks run
	$(RUN) pytest bench --quick $(ARGS)

bench-docs: $(call needs,test) ## Rewrite docs/performance.md from the last `make bench`
	$(RUN) bench.report .benchmarks/cpu.json

wheel: $(call needs,dev) ## Build the source archive, and from it the wheel, in dist/
	$(RUN) build

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --editable '.$(if $(GPU),[$(GPU)])'
	touch $@

$(VENV)/.group-%: $(VENV)/.installed
	$(INSTALL) --editable '.[$(EXTRAS)]' --group $*
	touch $@

$(VENV)/.cuda-on-cpu: tests/cuda_on_cpu/requirements.txt $(call needs,test models)
	$(INSTALL) --requirement $<
	touch $@
