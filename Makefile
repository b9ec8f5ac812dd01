# Each target sets up .venv first. To choose torch, install it there yourself or pass TORCH="torch==2.13.0".
PYTHON ?= python3
VENV ?= .venv
TORCH ?=
BIN := $(VENV)/bin

.PHONY: install demo test types suite test-install docs reference gpu

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/python -m dcgcn_pyg.demo

# The site and the types each need one core, as does the suite until its workers have started.
test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs=3 docs types suite

types: $(VENV)/.installed-dev
	$(BIN)/mypy

suite: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-install: $(VENV)/.installed-dev
	$(BIN)/pytest -m install tests/test_install.py

docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

reference: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.reference

gpu: $(VENV)/.installed-dev
	$(BIN)/python -m experiments.gpu_speed

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.exit('Python 3.11 or newer is needed: pass PYTHON=python3.11' if sys.version_info < (3, 11) else None)"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-dev: EXTRAS := [dev]
$(VENV)/.installed $(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	sh scripts/install-torch.sh $(BIN)/python $(TORCH)
	$(BIN)/python -m pip install --quiet --editable ".$(EXTRAS)"
	sh scripts/install-spacy-pipeline.sh $(BIN)/python
	touch $(VENV)/.installed $@
