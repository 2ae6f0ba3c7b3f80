PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := analysis bundle cli core export inputs loadtest model service
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-pretrained test-native test-install test-gpu test-image test-ray lint format docs install clients constraints

demo: $(VENV)/train.installed
	$(BIN)/highway demo

install: $(VENV)/dev.installed

# Two stock clients for the slow tests. They conflict, so each has an environment of its own.
# KServe's also has its storage downloader, and an S3 server.
clients: build/clients/kserve.installed build/clients/mlserver.installed

test: install
	$(BIN)/pytest $(IN_PARALLEL)

test-slow: install
	$(BIN)/pytest -m slow $(IN_PARALLEL)

test-pretrained: install
	$(BIN)/pytest -m pretrained

test-native: install
	$(BIN)/pytest -m native $(IN_PARALLEL)

test-install: install
	$(BIN)/pytest -m install tests/deploy

test-gpu: install $(VENV)/cuda.installed
	$(BIN)/pytest -m gpu

test-image: install
	$(BIN)/pytest -m image -s tests/deploy

test-ray: install $(VENV)/ray.installed
	unshare --map-root-user --net $(BIN)/pytest -m ray -s tests/deploy

# mypy cannot follow the editable install, so it is shown the folders under their installed name.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	rm -rf build/typing && mkdir -p build/typing/highwaynet && cp -R $(PACKAGES) build/typing/highwaynet
	MYPYPATH=build/typing $(BIN)/mypy -p highwaynet

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

docs: install
	$(BIN)/python -m docs.generate

# Pins what is installed now. A local version such as +cpu is dropped, so that any build of it will do.
# CUDA's packages are left out, since a CUDA build of torch pins its own.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed -E 's/\+.*//; /^(cuda|nvidia)-/d' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "highwaynet needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

build/clients/%.installed: tests/service/http/clients/%.txt
	$(PYTHON) -m venv --clear build/clients/$*
	build/clients/$*/bin/python -m pip install --quiet --requirement $<
	touch $@

$(VENV)/%.installed: pyproject.toml constraints.txt $(wildcard bundle/runtime/native/*.[ch]) | $(BIN)/python
	@echo "Installing highwaynet[$*] into $(VENV), which takes a few minutes the first time."
	@echo "On Linux, PyTorch may be a download of about 3 GB, unless a CPU build of it is there already."
	$(INSTALL) ".[$*]"
	touch $@
