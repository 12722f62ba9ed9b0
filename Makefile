PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test slow-test lint reference docs wheel-check lowest-check bench gpu-check reproduce pretrained

demo: $(VENV)/.installed
	$(BIN)/capsctl train demo --run-dir $(RUN)
	@echo "Pictures:"
	@$(BIN)/capsctl reconstruct $(RUN)
	@$(BIN)/capsctl perturb-dims $(RUN) --class 5 --axes principal
	@echo "For TensorBoard, run: $(BIN)/tensorboard --logdir runs"

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

slow-test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The pages that are written from the code and from results/.
reference: $(VENV)/.installed
	for script in commands_page config_page python_page results; do \
	    $(BIN)/python scripts/$$script.py || exit; done

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict
	@echo "To read it with search, run: $(BIN)/mkdocs serve"

wheel-check: $(VENV)/.installed
	scripts/check_wheel.sh $(BIN)/python

# PINS replace some of the lowest versions, as in PINS=torch==2.11.0.
LOWEST ?= build/lowest
lowest-check:
	scripts/check_lowest.sh $(PYTHON) $(LOWEST) $(PINS)

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/cpu.py

gpu-check: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/gpu.py --out runs/gpu-check.json

pretrained: $(VENV)/.installed
	$(BIN)/python scripts/make_pretrained.py

# MINUTES is a time limit, and ARGS are those of `capsctl reproduce`.
reproduce: $(VENV)/.installed
	$(BIN)/capsctl reproduce $(if $(MINUTES),--minutes $(MINUTES)) $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e '.[dev]'
	touch $@ $(VENV)/.installed
