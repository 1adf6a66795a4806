PYTHON ?= python3
JAVA := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt
SOURCES := pyproject.toml constraints.txt

.PHONY: demo test lint bench install horovod needs-python needs-java needs-compiler

demo: install
	$(BIN)/fieldwise run conf/demo.yaml

test: horovod .venv/dev.done
	$(BIN)/pytest $(TESTS)

lint: install .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: horovod .venv/dev.done
	$(BIN)/python -m benchmarks.statistics
	$(BIN)/python -m benchmarks.batches

install: needs-python needs-java .venv/all.done
	@$(BIN)/python -m pipelines.jars

horovod: needs-compiler install .venv/horovod.done

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/all.done: $(SOURCES) | $(BIN)/uv
	@echo "Installing Fieldwise with Spark and PyTorch into .venv"
	$(INSTALL) --editable '.[all]'
	@touch $@

.venv/horovod.done: .venv/all.done
	@echo "Building Horovod, which takes a few minutes the first time"
	$(INSTALL) --editable '.[all,horovod]'
	@touch $@

.venv/dev.done: .venv/all.done
	$(INSTALL) --group dev
	@touch $@

needs-python:
	@$(PYTHON) -c 'import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
	  { echo "Missing: Python 3.11 or later, with its venv module. Install it, or run make PYTHON=/path/to/python."; exit 1; }

needs-java:
	@"$(JAVA)" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || \
	  { echo "Missing: Java 17 or later, which Spark needs. Install it, or set JAVA_HOME."; exit 1; }

needs-compiler: needs-python
	@command -v $(CXX) >/dev/null || \
	  { echo "Missing: a C++ compiler ($(CXX)), which builds Horovod. Install g++, or set CXX."; exit 1; }
	@$(PYTHON) -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' || \
	  { echo "Missing: Python's C headers, which Horovod's build needs. Install python3-dev."; exit 1; }
