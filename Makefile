VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
IS_VERSION = -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null

OLD_PYTHON ?= python3.12
OLD := .venv/py312

.PHONY: setup venv demo test test-long test-cluster test-py312 lint format

setup: venv
	@$(MAKE) --no-print-directory --silent .venv/installed

venv:
	@$(BIN)/python $(IS_VERSION) || { \
	  $(PYTHON) $(IS_VERSION) || { \
	    echo "spotting needs Python $(VERSION), and $(PYTHON) is not it. Get it with 'uv python install $(VERSION)'," \
	      "'pyenv install $(VERSION)' or from python.org; or name it: make PYTHON=/path/to/python" >&2; exit 1; }; \
	  $(PYTHON) -m venv --clear .venv; }

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing into .venv" >&2
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/spot demo

# Two processes: an idle Ray driver slows PyTorch's threads, and the library's tests need none.
test: setup
	$(BIN)/pytest --quiet tests/spotting
	$(BIN)/pytest --quiet --ignore tests/spotting

test-long: setup
	$(BIN)/pytest --quiet -m long

# Where it may, this runs in a network of its own: PyTorch's rendezvous listens on every interface.
ALONE = $(shell unshare --net ip link set lo up 2>/dev/null && echo "unshare --net sh tests/jobs/watched.sh .venv/network")

test-cluster: setup
	$(ALONE) $(BIN)/pytest --quiet -m cluster

# GPU images have Python 3.12 and PyTorch 2.11, and run the library and the in-process commands from source.
$(OLD)/installed: pyproject.toml infra/slim/pyproject.toml
	$(OLD_PYTHON) -m venv --clear --without-pip $(OLD)
	$(BIN)/python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
	  < infra/slim/pyproject.toml > $(OLD)/slim.txt
	$(BIN)/python -m pip --python $(OLD) install --quiet --no-compile --requirement $(OLD)/slim.txt --group gpu-image
	touch $@

test-py312: setup
	@$(MAKE) --no-print-directory --silent $(OLD)/installed
	SPOT_TEST_OLD_PYTHON=$(CURDIR)/$(OLD)/bin/python $(BIN)/pytest --quiet tests/jobs/test_old_python.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
