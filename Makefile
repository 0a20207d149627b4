PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed
NODE := node_modules/.package-lock.json
MXNET_BIN := .venv-mxnet/bin
MXNET_ENV := .venv-mxnet/.installed
BUILT := src/tensorlens/static/views.js
EXTENSION := .venv/share/jupyter/labextensions/jupyterlab-tensorlens
# pip installs a copy of the extension. A link lets JupyterLab load each new build.
LINK_EXTENSION := rm -rf $(EXTENSION) && ln -s ../../../../build/labextension $(EXTENSION)

.PHONY: lab test test-firefox test-mxnet test-device test-floors test-installs lint format build bench bench-more screenshots chromium

lab: $(ENV) $(BUILT)
	$(BIN)/jupyter lab notebooks/tour.ipynb $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS)

test: lint $(BUILT) chromium
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)
	@$(MAKE) --no-print-directory test-mxnet

# MXNet's own tests, and a quick part of the others on the old numpy that it needs.
MXNET_TESTS := tests/mxnet tests/arrays/test_reading.py tests/analysis/memory \
	tests/analysis/inspection/test_statistics.py tests/analysis/audit/test_reference.py

test-mxnet: $(BUILT)
	@if reason=$$(scripts/mxnet-obstacle $(PYTHON)); then \
		$(MAKE) --no-print-directory $(MXNET_ENV) && \
		$(MXNET_BIN)/python -c "import mxnet" && \
		{ $(MXNET_BIN)/pytest -n 2 $(MXNET_TESTS) $(PYTEST_FLAGS) || test $$? = 5; }; \
	else \
		echo "Left out the MXNet tests: $$reason"; test -z "$$CI"; \
	fi

# DEVICE may be cuda, cuda:1 or mps; or toy-cuda or toy-mps, which emulate them on the CPU.
test-device: $(ENV) $(BUILT)
	@device=$(or $(DEVICE),$$($(BIN)/python -c "from tests.accelerators import present; print(present())")); \
	if [ -z "$$device" ]; then \
		echo "torch finds no CUDA or MPS device here. DEVICE=toy-cuda or DEVICE=toy-mps emulates one."; \
		exit 1; \
	fi; \
	TENSORLENS_TEST_DEVICE=$$device $(BIN)/pytest -n 2 $(PYTEST_FLAGS); failed=$$?; \
	$(BIN)/python benchmarks/bench_device.py $$device && exit $$failed

test-floors: $(BUILT)
	$(PYTHON) scripts/try_floors.py $(PYTEST_FLAGS)

test-firefox: $(ENV) $(BUILT)
	$(BIN)/pytest --firefox tests/hosts tests/analysis/repair $(PYTEST_FLAGS)

test-installs: $(ENV) $(NODE) chromium
	$(BIN)/python -m scripts.try_installs

lint: $(ENV) $(NODE)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	npm run --silent lint
	npm run --silent typecheck

format: $(ENV) $(NODE)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	npm run --silent format

build: $(BUILT)

bench: $(ENV)
	$(BIN)/python benchmarks/targets.py

bench-more: $(ENV) $(BUILT)
	$(BIN)/pip install --quiet --editable ".[dev,bench]"
	$(LINK_EXTENSION)
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || failed=1; done; exit $$failed

screenshots: $(ENV) $(BUILT) chromium
	$(BIN)/python -m scripts.screenshots

chromium:
	@scripts/ensure-chromium

$(ENV): pyproject.toml | $(BUILT)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tensorlens needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(LINK_EXTENSION)
	touch $@

$(MXNET_ENV): pyproject.toml | $(BUILT)
	test -x $(MXNET_BIN)/python || $(PYTHON) -m venv .venv-mxnet
	$(MXNET_BIN)/pip install --quiet --editable ".[mxnet,dev-mxnet]"
	touch $@

$(NODE): package.json package-lock.json
	npm ci

$(BUILT): $(NODE) $(shell find js -type f)
	npm run --silent build
