PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# `make bench TOPICS=convert` runs one.
TOPICS ?= pipeline convert reading training check preemption quality

# uv then trusts the system's certificates, as pip does behind a company's proxy.
export UV_NATIVE_TLS := 1
# A run is a dozen Python processes: without bytecode, each would compile its imports afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint bench smoke pins

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements/dev.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements/dev.txt --editable .
	mkdir -p .venv/source && ln -sfn ../.. .venv/source/tpuline
	touch $@

demo/job.yaml: | $(INSTALLED)
	$(BIN)/tpuline init temperature demo

demo: demo/job.yaml install
	$(BIN)/tpuline run demo/job.yaml --force
	$(BIN)/tpuline predict temperature demo/seattle-weather.csv

test: install
	.ci/tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	for topic in $(TOPICS); do $(BIN)/python -m benchmarks.$$topic || exit 1; done

# Runs on the real Google Cloud project that TPULINE_SMOKE_PROJECT names, and costs money.
smoke: install
	$(BIN)/pytest --capture=no tests/smoke/real_project.py

pins: install
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 pyproject.toml \
		--extra cloud --extra dev --universal --output-file requirements/dev.txt
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 pyproject.toml \
		--python-platform x86_64-manylinux_2_31 --constraint requirements/dev.txt --output-file requirements/steps.txt
