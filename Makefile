PYTHON ?= python3
# DVC's stages take `python` from PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test lint setup

run: setup
	.venv/bin/dvc repro

test: setup
	.venv/bin/pytest

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

setup: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -r requirements.txt
	touch $@

include allennlp.mk
