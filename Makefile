BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
AS_ROOT := bash scripts/as-root.sh
# As root if that can be had; without it, the tests of the emulation are skipped.
SEEDED := env PYTHONHASHSEED=0 pytest -n 2
PYTEST = if $(AS_ROOT); then $(AS_ROOT) $(SEEDED) $(1); else $(SEEDED) $(1); fi

.PHONY: demo test install install-dev lint faults bench reproduce weights

demo: install
	@if $(AS_ROOT); then $(AS_ROOT) xweaver demo; else xweaver demo --simulate; fi

install:
	@bash scripts/install.sh

install-dev:
	@bash scripts/install.sh dev

lint: install-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

test: lint
	@$(call PYTEST,--cov --cov-report=term:skip-covered)

faults: install-dev
	@$(call PYTEST,--long tests/api/test_dashboard.py tests/faults tests/hosts tests/emulation/test_hosts.py)

bench: install-dev
	@set -e; for script in benchmarks/bench_*.py; do echo; echo "== $$script"; python $$script; done

reproduce: install
	"$(BIN)/xweaver" reproduce $(ARGS)

weights: install
	"$(BIN)/python" -m hybrid_dcn.training.shipped
