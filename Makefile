PYTHON ?= python3
BIN := .venv/bin
COMPILED := $(shell find fxbt/kernels/csrc -type f)
# Tests start hundreds of processes, so bytecode is kept. With worksteal, neighbouring tests stay in
# one process and share their trained models.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow lint install

demo: install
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

# An editable install: Python edits apply at once, and C++ edits at the next make.
.venv/installed: pyproject.toml constraints.txt CMakeLists.txt $(COMPILED)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
