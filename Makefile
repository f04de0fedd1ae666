PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STUBS ?= common

.PHONY: train test soak quick lint bench protos docs constraints

train: $(VENV)/.train
	$(BIN)/playfield train pong --target-score 18
	$(BIN)/playfield eval runs/pong-dqn-0 --video runs/pong-dqn-0/pong.mp4

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile -m 'not soak'

# The longest tests, which `make test` leaves out.
soak: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m soak

# The tests that take a few seconds in all.
quick: $(VENV)/.dev
	$(BIN)/pytest -m 'not slow and not soak'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos

# Rewrites the tables in the docs. PARTS="serving rates" measures only those.
bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(PARTS)

protos: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python protos/generate.py $(STUBS)

docs: $(VENV)/.dev
	$(BIN)/python docs/write_configuration.py > docs/configuration.md

# Records the versions installed now as the tested ones.
constraints: $(VENV)/.dev
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[train]'
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[train,ray,dev]'
	touch $@
