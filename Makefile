# Each target creates the environment it needs. PYTHON=path/to/python overrides the search.
VENV ?= .venv
GPU_EXTRA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu)

# The tests need Python 3.14. They share VENV unless it was created with another version.
DEV_VENV := $(VENV)$(shell grep -sE '^version(_info)? =' $(VENV)/pyvenv.cfg | grep -qv '= 3\.14' && echo -3.14)
DEV_BIN := $(DEV_VENV)/bin

.PHONY: demo demo-wheel test lint schemas

demo: $(VENV)/installed  ## Simulate two fields and run the main job on them
	$(VENV)/bin/splusdist demo

# The environment is temporary: with torch it takes 7 GB, as does that of the tests.
demo-wheel:  ## Build the wheel and run its demo on Python 3.15, outside the checkout
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; bin="$$scratch/venv/bin"; \
	scripts/create-venv.sh "$$scratch/venv" 3.15; \
	"$$bin/pip" wheel --quiet --no-deps --wheel-dir "$$scratch" .; \
	cd "$$scratch"; unset PYTHONPATH; \
	"$$bin/pip" install --quiet splusdist-*.whl; \
	"$$bin/splusdist" demo

test: lint  ## Run the linters and the whole test suite
	OMP_NUM_THREADS=1 $(DEV_BIN)/pytest -n 2 --dist loadfile

lint: $(DEV_VENV)/installed-dev
	$(DEV_BIN)/ruff check .
	$(DEV_BIN)/ruff format --check .
	$(DEV_BIN)/mypy
	$(DEV_BIN)/lint-imports

schemas: $(VENV)/installed  ## Regenerate schemas/ and the references in docs/
	$(VENV)/bin/python schemas/generate.py

# 3.14 comes first, so that a later `make test` reuses the environment.
$(VENV)/installed: pyproject.toml
	@scripts/create-venv.sh $(@D) 3.14 3.15
	$(@D)/bin/pip install --quiet --editable '.$(GPU_EXTRA:%=[%])'
	touch $@

$(DEV_VENV)/installed-dev: pyproject.toml
	@REASON='the tests use GalSim, which has no build for 3.15' scripts/create-venv.sh $(@D) 3.14
	$(@D)/bin/pip install --quiet --editable '.[$(GPU_EXTRA:%=%,)dev]'
	touch $(@D)/installed $@
