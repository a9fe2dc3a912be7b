PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo lint test test-slow bench-speed bench-interactions bench-kills bench-scale

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(PIP) --editable '.[dev,onnx]'
	touch $@

# FuxiCTR is a peer, not a dependency, so it lives apart. Only its layers are imported.
.venv/peers: .venv/installed
	$(PIP) --upgrade --no-deps --target $@ fuxictr==2.3.10 h5py
	$(PIP) --upgrade --target $@ polars
	touch $@

demo: install
	$(BIN)/autoctr search demo --budget 8

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/dev-installed
	$(BIN)/pytest -m 'not slow'

test-slow: .venv/dev-installed
	$(BIN)/pytest -m slow

bench-speed: .venv/peers
	@PYTHONPATH=.venv/peers $(BIN)/python -m benchmarks.speed

bench-interactions: install
	@$(BIN)/python -m benchmarks.interactions

bench-kills: install
	@$(BIN)/python -m benchmarks.kills

bench-scale: install
	@$(BIN)/python -m benchmarks.scale
