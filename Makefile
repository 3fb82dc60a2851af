# The targets and their variables are described in docs/development.md and docs/experiments.md.
PYTHON ?= python3
BIN := .venv/bin
EXPERIMENTS := $(sort $(basename $(notdir $(wildcard experiments/*.py))))
INSTALLED := .venv/installed$(if $(EXTRA),-$(EXTRA))
export DATA TARGET

ifneq ($(filter experiment,$(MAKECMDGOALS)),)
ifneq ($(words $(NAME)) $(filter $(EXPERIMENTS),$(NAME)),1 $(NAME))
$(error NAME must be one of: $(EXPERIMENTS))
endif
endif

.PHONY: experiment test lint bench install pins
.DEFAULT_GOAL := install

install: $(INSTALLED)

experiment: $(INSTALLED)
	@$(BIN)/python experiments/$(NAME).py $(if $(DATA),"$$DATA") $(if $(TARGET),--target="$$TARGET") $(ARGS)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

pins: $(INSTALLED)
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet -o requirements.txt

$(INSTALLED): pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tuq needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt -e '.$(if $(EXTRA),[$(EXTRA)])'
	@touch $@
