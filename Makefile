BIN := .venv/bin
# The emulation makes network namespaces, which needs root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test install install-dev lint bench reproduce faults weights

demo: install
	@$(if $(AS_ROOT),echo "The demo makes network namespaces: it runs under sudo.")
	$(AS_ROOT) $(BIN)/xweaver demo

install:
	@bash scripts/install.sh

install-dev:
	@bash scripts/install.sh dev

lint: install-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports

test: lint
	pytest

faults: install-dev
	pytest tests/faults --long

bench: install-dev
	@set -e; for script in benchmarks/bench_*.py; do echo; echo "== $$script"; python $$script; done

reproduce: install
	xweaver reproduce $(ARGS)

weights: install
	python -m hybrid_dcn.training.shipped
