VENV ?= .venv
BIN := $(VENV)/bin

# Prints the real path of an interpreter, or of a virtual environment's base. Fails before Python 3.14.
PRINT_INTERPRETER := -c 'import os, sys; sys.version_info >= (3, 14) or sys.exit(1); print(os.path.realpath(sys._base_executable))' 2>/dev/null

# Under pyenv, .python-version makes python3 fail here if 3.14 is missing, so it is tried from / as well.
INTERPRETER := $(shell $(if $(PYTHON),$(PYTHON) $(PRINT_INTERPRETER),\
	python3 $(PRINT_INTERPRETER) || (cd / && python3 $(PRINT_INTERPRETER)) || \
	python3.14 $(PRINT_INTERPRETER) || python3.15 $(PRINT_INTERPRETER)))
RUN_PYTHON = "$(or $(INTERPRETER),$(error Python 3.14 or later is required. Install it, or set PYTHON to its path))"

.PHONY: FORCE all format lint types test quick test-servers stress demo examples bench growth retrieval install

all: format lint types test

# A virtual environment that another interpreter created is rebuilt.
ifneq ($(INTERPRETER),$(shell $(BIN)/python $(PRINT_INTERPRETER)))
$(VENV)/pyvenv.cfg: FORCE
endif
$(VENV)/pyvenv.cfg:
	$(RUN_PYTHON) -m venv $(if $(wildcard $@),--clear) $(VENV)

$(VENV)/.local: $(VENV)/pyvenv.cfg pyproject.toml
	$(BIN)/pip install --quiet --editable ".[local]"
	touch $@

$(VENV)/.dev: $(VENV)/.local
	$(BIN)/pip install --quiet --editable ".[cluster,dev,memory,qdrant,tools,voice]"
	touch $@

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

lint: $(VENV)/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports --no-cache --no-logo

types: $(VENV)/.dev
	$(BIN)/mypy

test: $(VENV)/.dev
	$(BIN)/python -m compileall -q chatscript
	$(BIN)/pytest -n auto $(ONLY)

# Leaves out the tests marked slow.
quick: $(VENV)/.dev
	$(BIN)/pytest -q -n auto -m "not slow"

.programs/bin/llama-server:
	micromamba create --quiet -y -p "$(CURDIR)/.programs" -c conda-forge 'llama.cpp=*=cpu*'

.transformers/bin/transformers:
	$(RUN_PYTHON) -m venv .transformers
	.transformers/bin/pip install --quiet torch==2.13.0 'transformers[serving]==5.27.1'

test-servers: $(VENV)/.dev .programs/bin/llama-server .transformers/bin/transformers
	$(BIN)/pytest -v --timeout 900 tests/providers/check_servers.py

stress: $(VENV)/.dev
	STRESS=1 $(BIN)/pytest -n auto --timeout 1800 tests/project/test_stress.py tests/project/check_stress.py tests/*/test_fuzz*.py \
		tests/replay/test_merge_conflicts.py

bench:
	@$(RUN_PYTHON) -m benchmarks $(ONLY)

growth: $(VENV)/.dev
	@$(BIN)/python -m compileall -q chatscript
	@$(BIN)/python -m benchmarks.growth $(ONLY)

retrieval: $(VENV)/.dev
	$(BIN)/python -m benchmarks.retrieval

# Runs in a directory of its own, so that the first run is live and the checkout stays clean.
demo: $(VENV)/.local
	rm -rf .demo
	$(BIN)/chatscript run scripts/travelguide.py --model local --dir .demo
	@printf '\nThe same command again. Nothing is asked, and the model does not even start:\n\n'
	$(BIN)/chatscript run scripts/travelguide.py --model local --dir .demo

# Records conversations/ again. Derivatives are beyond the default local model.
examples: $(VENV)/.dev
	$(BIN)/chatscript run scripts/travelguide.py --model local --overwrite
	$(BIN)/chatscript run scripts/derivativebot.py --model local:1.7B --overwrite
	$(BIN)/chatscript run scripts/label_rows.py --model local:1.7B --overwrite
	$(BIN)/chatscript run scripts/react_calculator.py --model local --overwrite
	printf 'What is the capital of Peru?\nAnd of Kenya?\n' | $(BIN)/chatscript run scripts/answer_lines.py --model local --overwrite
	$(BIN)/chatscript run scripts/house_guide.py --model local --overwrite
	$(BIN)/chatscript run scripts/fix_config.py --model local:1.7B --overwrite
	$(BIN)/python docs/picture.py

install:
	$(or $(PYTHON),python3) -m pip install .
