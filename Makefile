PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint bench readme samples install

# The sources are compiled here because Python may be set not to cache them, which doubles
# the time of a small run.
install: .venv/.core
	@$(BIN)/python -m compileall -q src

demo: install
	$(BIN)/regress sample_data/biometricdata.csv "Weight ~ Height" --plot

test: .venv/.dev install
	$(BIN)/pytest -n auto

# The tests that need more: Chromium on PATH, and a package index to install the wheel from.
test-all: test
	$(BIN)/pytest -m "browser or install"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev install
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python bench/run.py $(ARGS)

readme: .venv/.dev
	$(BIN)/python docs/examples.py

samples: .venv/.core
	$(BIN)/python sample_data/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@ .venv/.core
