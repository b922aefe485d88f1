PYTHON ?= python3
BIN := .venv/bin
COMPILED := $(shell find fxbt/kernels/csrc -type f)

.PHONY: demo test lint install

demo: install
	$(BIN)/fxbt demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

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
