BIN := .venv/bin
VENV := .venv/.installed
PEERS := .dev/bench/peers
WITH_ENGINES := . .dev/env &&

.PHONY: demo unit test test-apps lint docs programs bench bench-peers lock
.PHONY: engines engines-start engines-down test-images test-oldest test-platforms platforms-down

demo: $(VENV)
	@exports=$$(scripts/docker-engine) && eval "$$exports" && $(BIN)/noeta-sandbox demo $(if $(VERBOSE),--verbose)

unit: $(VENV) programs
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder -m 'not engine and not slow' \
		tests/unit tests/process tests/contract

# On a new machine each of these takes minutes, mostly on one core.
test: $(VENV) programs
	@$(MAKE) --no-print-directory --jobs 3 engines lint test-images
	$(WITH_ENGINES) $(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder

# The first run installs the apps, inside the first test's time.
test-apps: $(VENV)
	exports=$$(scripts/docker-engine) && eval "$$exports" && CI=true $(BIN)/pytest --timeout 1200 tests/apps

test-oldest: $(VENV) programs engines test-images
	$(WITH_ENGINES) $(BIN)/python scripts/oldest.py -n 4 --dist loadgroup --no-loadscope-reorder

test-platforms: $(VENV)
	@scripts/test-platforms $(PLATFORMS)

lint: $(VENV) programs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/lint-shell
	$(BIN)/python scripts/lint_js.py

docs: $(VENV)
	$(BIN)/python scripts/api_reference.py

# For lint, and for the commands that tests run on the process engine.
programs:
	@scripts/need shellcheck:shellcheck git:git unshare:util-linux curl:curl pgrep:procps

bench: engines
	@scripts/need restic:restic
	@$(MAKE) --no-print-directory bench-peers
	$(WITH_ENGINES) $(BIN)/python -m benchmarks $(SUITES)

# Beside .venv and not in it, so that the tests never see them.
bench-peers:
	$(BIN)/uv pip sync --quiet --compile-bytecode --python $(BIN)/python --target $(PEERS) \
		benchmarks/peers.lock

engines: engines-start
	scripts/engines image

engines-start: $(VENV)
	scripts/engines start

test-images: engines-start
	$(WITH_ENGINES) $(BIN)/python -m tests.support.build_ahead

engines-down:
	scripts/engines down

platforms-down:
	scripts/platforms down

lock: $(VENV)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 pyproject.toml \
		--extra serve --extra deepagents --group dev --group adapters \
		--no-annotate --custom-compile-command 'make lock' --output-file requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 \
		--group bench --constraints requirements.lock \
		--no-annotate --custom-compile-command 'make lock' --output-file benchmarks/peers.lock
	$(BIN)/uv pip compile --quiet --python-version 3.13 --python-platform linux tests/apps/pins/requirements.in \
		--no-annotate --custom-compile-command 'make lock' --output-file tests/apps/pins/requirements.lock

$(VENV): requirements.lock pyproject.toml
	@scripts/venv
	@touch $@
