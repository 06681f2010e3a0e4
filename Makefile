PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests start hundreds of Python processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint unit cluster bench chaos dist check-image clean

demo: $(VENV)/.sandbox
	@$(BIN)/rabbet demo

test: lint unit cluster

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 -m "not cluster"

# Cluster tests mostly wait, so more of them than there are cores can run at once.
cluster: $(VENV)/.dev
	$(BIN)/pytest -q -n 4 --dist loadfile -m cluster --durations=25

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos --crashes
	$(BIN)/python -m tests.chaos --upgrade
	$(BIN)/python -m tests.chaos

dist: $(VENV)/.sandbox
	rm -rf dist
	$(BIN)/python -m scripts.make_dist dist

check-image: dist
	$(BIN)/python -m tests.image dist/rabbet-*-image.tar

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.sandbox: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Rabbet into $(VENV) ..."
	@$(BIN)/pip install -q -c constraints.txt -e ".[sandbox]"
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[sandbox,dev]"
	@touch $@ $(VENV)/.sandbox

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache .hypothesis .import_linter_cache dist
