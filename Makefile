# Each target sets up what it needs in $(VENV). BUILD.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.NOTPARALLEL:
.PHONY: install demo test test-slow browser clean lint wheel

install: $(VENV)/.runtime

demo: $(VENV)/.runtime
	$(BIN)/python -m xendec_tf.train --gin_file=gin/demo.gin
	head -n 3 downloads/synthetic/test.en
	head -n 3 downloads/synthetic/test.en | $(BIN)/python -m xendec_tf.translate --run_dir=runs/demo
	$(BIN)/python -m xendec_tf.evaluate --run_dir=runs/demo

# A suite is two processes; see tests/side_by_side.py. What they share lasts for one call of make, over both suites.
SHARED := .pytest_cache/shared
define side_by_side
mkdir -p $(SHARED) && rm -rf $(SHARED)/claims
$(BIN)/python -m pytest -m $(1) --shared=$(SHARED) --side=back > $(SHARED)/back.log 2>&1 & back=$$!; \
$(BIN)/python -m pytest -m $(1) --shared=$(SHARED) --side=front; status=$$?; \
wait $$back || status=$$?; cat $(SHARED)/back.log; rm -rf $(SHARED)/*_python*; exit $$status
endef

test: $(VENV)/.test clean
	$(call side_by_side,"not slow")

test-slow: $(VENV)/.development browser clean
	$(call side_by_side,slow)

# The page's test needs Chromium. Only root installs it here; without it the test is skipped.
browser:
	command -v chromium >/dev/null || ! command -v apt-get >/dev/null || [ "$$(id -u)" != 0 ] || \
	{ apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; }

clean:
	rm -rf $(SHARED)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/.runtime
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

$(VENV)/.runtime: requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@

$(VENV)/.test: $(VENV)/.runtime tests/requirements.txt
	$(BIN)/pip install --quiet -r tests/requirements.txt
	touch $@

$(VENV)/.development: $(VENV)/.test tools/requirements.txt
	$(BIN)/pip install --quiet -c requirements.txt -r tools/requirements.txt
	touch $@
