# Each target sets up what it needs in .venv. The tests' oracles need the Python of .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: demo docs tutorial install lint test test-full

demo: install
	$(BIN)/python -m mammojax.run --config=configs/quickstart.py

install: .venv/installed-

# The pages that are made from the code. The tests fail if one is out of date.
docs: install
	$(BIN)/python docs/generate.py

# Runs the notebook in an empty folder, and stores its outputs.
tutorial: .venv/installed-notebook
	cd "$$(mktemp -d)" && cp "$(CURDIR)/docs/tutorial.ipynb" . && \
	"$(CURDIR)/$(BIN)/jupyter" nbconvert --execute --inplace tutorial.ipynb \
		--ExecutePreprocessor.record_timing=False && mv tutorial.ipynb "$(CURDIR)/docs"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

# Live oracles and full-size runs. Those on real masses need MAMMOJAX_SHARED.
test-full: .venv/installed-dev .venv/installed-peers
	$(BIN)/pytest -m full

.venv/installed-: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
