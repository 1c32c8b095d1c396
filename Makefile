PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-quick lint

demo: $(VENV)/.installed
	"$(BIN)/edgecnn" run digits

# The tests start many processes, and each would otherwise compile TensorFlow's modules again.
# Each worker keeps to one thread, since threads that compete for a core only slow each other.
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1
PYTEST = PYTHONDONTWRITEBYTECODE= $(ONE_THREAD) "$(BIN)/pytest" --numprocesses 2 --dist loadfile

test: $(VENV)/.installed-dev
	$(PYTEST) --durations 10

test-quick: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" format --check .
	"$(BIN)/ruff" check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

$(BIN)/python:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	"$(BIN)/python" -m pip install --editable .
	touch "$@"

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	"$(BIN)/python" -m pip install --no-compile --editable '.[dev]'
	touch "$@" "$(VENV)/.installed"
