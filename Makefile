PYTHON ?= python3
BIN := .venv/bin
COMPILED := $(shell find fxbt/kernels/csrc -type f)
# Tests start hundreds of processes, so bytecode is kept. With worksteal, neighbouring tests stay in
# one process and share their trained models.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow lint install install-user

demo: install-user
	$(BIN)/fxbt demo

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

install-user: .venv/installed-user

# An editable install: Python edits apply at once, and C++ edits at the next make.
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
INPUTS := pyproject.toml constraints.txt CMakeLists.txt $(COMPILED)

.venv/installed: $(INPUTS) | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed-user

.venv/installed-user: $(INPUTS) | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
