PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed
NODE := node_modules/.package-lock.json
BUILT := src/tensorlens/static/views.js

.PHONY: lab test lint format build bench screenshots chromium

lab: $(ENV) $(BUILT)
	$(BIN)/jupyter lab notebooks/tour.ipynb $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS)

test: lint $(BUILT) chromium
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(PYTEST_FLAGS)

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

bench: $(ENV) $(BUILT)
	$(BIN)/pip install --quiet --editable ".[dev,bench]"
	for script in $$(grep -l __main__ benchmarks/*.py); do $(BIN)/python $$script || failed=1; done; exit $$failed

screenshots: $(ENV) $(BUILT) chromium
	$(BIN)/python -m scripts.screenshots

chromium:
	@scripts/ensure-chromium

$(ENV): pyproject.toml | $(BUILT)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tensorlens needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(NODE): package.json package-lock.json
	npm ci

$(BUILT): $(NODE) $(shell find js -type f)
	npm run --silent build
