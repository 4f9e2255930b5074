# Each target sets up .venv by itself, and needs only python3 (3.11 or later).
PYTHON ?= python3
WORKERS ?= 3
BIN := .venv/bin

.PHONY: test lint demo

test: .venv/test.installed
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/demo.installed
	$(BIN)/python etc/demo.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/test.installed: EXTRAS = [test]
.venv/lint.installed: EXTRAS = [all,lint]
.venv/%.installed: setup.cfg setup.py pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	touch $@
