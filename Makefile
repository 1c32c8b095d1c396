PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.installed
	"$(BIN)/edgecnn" run digits

# The tests start many processes, and each would otherwise compile TensorFlow's modules again.
test: $(VENV)/.installed-dev
	PYTHONDONTWRITEBYTECODE= "$(BIN)/pytest" --numprocesses 2 --dist loadfile --durations 10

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
