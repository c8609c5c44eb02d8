BIN := .venv/bin
VENV := .venv/.installed
WITH_ENGINES := . .dev/env &&

.PHONY: demo test lint bench engines engines-down lock

demo: $(VENV)
	exports=$$(scripts/docker-engine) && eval "$$exports" && $(BIN)/noeta-sandbox demo

test: engines lint
	$(WITH_ENGINES) $(BIN)/pytest -n 4 --dist loadgroup

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: engines
	$(WITH_ENGINES) $(BIN)/python -m benchmarks

engines: $(VENV)
	scripts/engines up

engines-down:
	scripts/engines down

lock: $(VENV)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 pyproject.toml \
		--extra serve --group dev --group inspect \
		--no-annotate --custom-compile-command 'make lock' --output-file requirements.lock

$(VENV): requirements.lock pyproject.toml
	scripts/venv
	touch $@
