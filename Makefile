PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-long test-cluster lint format

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/spot demo

test: setup
	$(BIN)/pytest --quiet

test-long: setup
	$(BIN)/pytest --quiet -m long

# Where it may, this runs in a network of its own: PyTorch's rendezvous listens on every interface.
ALONE = $(shell unshare --net ip link set lo up 2>/dev/null && echo "unshare --net sh tests/jobs/watched.sh .venv/network")

test-cluster: setup
	$(ALONE) $(BIN)/pytest --quiet -m cluster

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
