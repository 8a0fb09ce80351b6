PYTHON ?= python3
# DVC's stages take `python` from PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test lint check-wheel setup

run: setup
	.venv/bin/dvc repro

# A thread for each worker: torch processes that compete for cores slow each other tenfold.
# There is a worker more than two cores need, since the tests of DVC's queue and servers often wait.
# Hundreds of processes import the library, so it is compiled first.
test: setup
	.venv/bin/python -m compileall -q srlood research stages pipelines
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 3 --dist loadfile

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

check-wheel:
	PYTHON=$(PYTHON) OMP_NUM_THREADS=1 tests/check_install.sh

# No `setup`: a GPU machine may bring its own torch, and no network. Try ARGS=--help.
.PHONY: gpu-check
gpu-check:
	$(if $(wildcard .venv/installed),.venv/bin/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

setup: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -r requirements.txt
	touch $@

include allennlp.mk
