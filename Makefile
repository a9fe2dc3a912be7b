PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo docs lint test test-slow check-gpu
.PHONY: bench-quality bench-scale bench-features bench-interactions bench-freshness bench-labels bench-retrieval
.PHONY: bench-speed bench-gpu bench-cluster bench-serving bench-commands bench-bars bench-portfolio bench-ablation

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(PIP) --editable '.[dev,delta,text]'
	touch $@

# Peers are not dependencies, so they live apart. Of FuxiCTR, only the layers are imported.
.venv/peers: .venv/installed Makefile
	$(PIP) --upgrade --no-deps --target $@ fuxictr==2.3.10 h5py catboost==1.2.10
	$(PIP) --upgrade --target $@ polars graphviz plotly
	touch $@

# AutoGluon pins other versions of most of our dependencies.
.venv/autogluon: .venv/installed
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet 'autogluon.tabular[lightgbm,catboost,xgboost,fastai,ray]==1.6.*'
	touch $@

# Featuretools needs an older pandas, and `pkg_resources`.
.venv/featuretools: | .venv/installed
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet featuretools==1.31.0 'pandas<3' 'setuptools<81' pyarrow

# For the example client. Its install script would only fetch libraries for GPUs.
.venv/node: examples/onnx_client/package.json | .venv/installed
	mkdir -p $@
	cp $< $@
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix $@
	touch $@

# Microsoft's emulator of Azure's storage. Later versions send telemetry.
.venv/azurite: | .venv/installed
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix $@ azurite@3.33.0
	touch $@

# The release that some benchmarks run beside this code.
.venv/8b1e31f: | .venv/installed
	$(PIP) --no-deps --target $@ git+file://$(CURDIR)@$(@F)

demo: install
	$(BIN)/autoctr search demo --budget 8

docs: install
	$(BIN)/python docs/generate.py

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/dev-installed
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadgroup

test-slow: .venv/dev-installed .venv/node .venv/azurite
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadgroup

# The benchmark goes first, since it refuses to run without a card, and the tests would take a stand-in.
check-gpu: .venv/dev-installed
	@$(BIN)/python -m benchmarks.gpu
	@$(BIN)/pytest -m card --numprocesses auto --maxprocesses 8 --quiet --tb=short; status=$$?; \
	echo "To report on this card, send all of the above, from the line with autoctr's version on."; exit $$status

bench-quality: .venv/peers $(if $(findstring --rerun-peers,$(ARGS)),.venv/autogluon)
	@PYTHONPATH=.venv/peers $(BIN)/python -m benchmarks.quality $(ARGS)

bench-labels: .venv/peers
	@PYTHONPATH=.venv/peers $(BIN)/python -m benchmarks.labels $(ARGS)

bench-scale: .venv/8b1e31f
	@$(BIN)/python -m benchmarks.scale $(ARGS)

bench-features: .venv/featuretools .venv/dev-installed
	@$(BIN)/python -m benchmarks.features $(ARGS)

bench-serving: .venv/8b1e31f .venv/peers
	@PYTHONPATH=.venv/peers $(BIN)/python -m benchmarks.serving $(ARGS)

bench-speed: .venv/peers
	@PYTHONPATH=.venv/peers $(BIN)/python -m benchmarks.speed

bench-ablation bench-interactions \
bench-gpu bench-bars bench-portfolio bench-freshness bench-retrieval bench-cluster bench-commands: install
	@$(BIN)/python -m benchmarks.$(@:bench-%=%) $(ARGS)
