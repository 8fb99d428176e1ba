PYTHON ?= python3
PEER_PYTHON ?= python3.14
VENV ?= .venv
CORES ?= 4
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

.PHONY: run test test-slow lint test-slurm bench bench-features schema

run: $(VENV)/.run
	$(BIN)/gramfit run --cores $(CORES)

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

# Submits jobs to the cluster that `sbatch` reaches, and cancels one of them.
test-slurm: $(VENV)/.dev $(VENV)/.slurm
	GRAMFIT_TEST_SLURM=1 $(BIN)/pytest --quiet -k slurm_job tests/workflow/test_shards.py

bench: $(VENV)/.dev .venv-peers/.bench
	$(BIN)/python -m compileall -q workflow
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/frame.py
	$(BIN)/python benchmarks/curves.py

bench-features: $(VENV)/.dev
	$(BIN)/python -m compileall -q workflow
	$(BIN)/python benchmarks/features.py

schema: $(VENV)/.run
	$(BIN)/gramfit schema > config/schema.json

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.run
	$(INSTALL) --group dev
	touch $@

$(VENV)/.slurm: $(VENV)/.run
	$(INSTALL) --editable '.[slurm]'
	touch $@

.venv-peers/.bench: pyproject.toml
	$(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --group bench
	touch $@
