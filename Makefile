PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
JAVA := $(if $(JAVA_HOME),$(JAVA_HOME)/bin/java,java)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt
# On a GPU host, the Python that has its PyTorch. Nothing is installed into it.
GPU = $(or $(GPU_PYTHON),$(wildcard $(BIN)/python),python3) -m
DEVICE ?= cuda
KIT ?= gpu-kit
CUDA_HOME ?= /usr/local/cuda
# In the order of the files, which ends on quick ones. By default, slow files with few tests would come last.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
SOURCES := pyproject.toml constraints.txt

.PHONY: demo test test-all lint bench bench-gpu check-gpu gpu-kit install horovod horovod-nccl needs-python needs-java needs-compiler needs-cuda needs-chromium

demo: install
	$(BIN)/fieldwise run conf/demo.yaml

test: needs-compiler horovod .venv/dev.done
	$(PYTEST) -m "not slow" $(TESTS)

# Adds the tests that need a browser, a cluster, a scheduler or the real tables, and those that take long.
test-all: needs-chromium test .venv/airflow.done
	$(PYTEST) -m slow

lint: install .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: horovod .venv/dev.done .venv/fuxictr.done
	for name in encoder "steps --encoders" ranks statistics batches shards scoring scorer audit commands; do \
	  $(BIN)/python -m benchmarks.$$name || exit; done
	$(if $(FIELDWISE_DATA),$(BIN)/python -m benchmarks.epoch --fuxictr-python .venv/fuxictr/bin/python,\
	  @echo "The epoch on santander was left out: FIELDWISE_DATA does not name the folder of real tables.")

# Every encoder, compiled, which takes too long for check-gpu. GPU_PYTHON needs the `train` extra.
bench-gpu: $(if $(GPU_PYTHON),,.venv/dev.done)
	$(GPU) benchmarks.steps --device cuda --rows 8192 --fields 512 --compile

gpu-kit: .venv/all.done
	$(BIN)/python -m benchmarks.gpu_kit $(KIT)

# Needs neither Java nor a network, but the kit. With DEVICE=cpu it rehearses, and makes the kit if there is none.
check-gpu: $(if $(filter cpu,$(DEVICE)),$(if $(GPU_PYTHON),,.venv/dev.done) $(if $(wildcard $(KIT)/*.tar.gz),,gpu-kit))
	$(GPU) benchmarks.check_gpu $(KIT) --device $(DEVICE)

install: needs-python needs-java .venv/all.done
	@$(BIN)/python -m pipelines.spark.jars

horovod: needs-compiler install .venv/horovod.done

# Against the NCCL that torch brings, which lacks the link that a linker looks for.
horovod-nccl: needs-compiler needs-cuda .venv/all.done
	nccl=$$($(BIN)/python -c 'import nvidia.nccl; print(nvidia.nccl.__path__[0])') && \
	gpu=$$($(BIN)/python -c 'import torch; print(*torch.cuda.get_device_capability(), sep="")') && \
	ln -sf libnccl.so.2 $$nccl/lib/libnccl.so && $(BIN)/uv cache clean horovod && \
	CUDA_HOME=$(CUDA_HOME) HOROVOD_CUDA_HOME=$(CUDA_HOME) HOROVOD_BUILD_CUDA_CC_LIST=$$gpu CUDAFLAGS=-std=c++17 \
	HOROVOD_GPU_OPERATIONS=NCCL HOROVOD_NCCL_LINK=SHARED HOROVOD_NCCL_INCLUDE=$$nccl/include HOROVOD_NCCL_LIB=$$nccl/lib \
	$(INSTALL) --reinstall-package horovod --editable '.[all,horovod]'
	@touch .venv/horovod.done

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

# Only to load the example DAG. Airflow's pins clash with ours.
.venv/airflow.done: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/airflow
	$(BIN)/uv pip install --quiet --python .venv/airflow/bin/python apache-airflow-core==3.4.1
	@touch $@

# The peer needs older libraries than ours.
.venv/fuxictr.done: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/fuxictr
	$(BIN)/uv pip install --quiet --python .venv/fuxictr/bin/python fuxictr==2.3.10 'polars<2' torch
	@touch $@

needs-cuda:
	@test -x "$(CUDA_HOME)/bin/nvcc" || \
	  { echo "Missing: the CUDA toolkit, which builds Horovod for GPUs. Install it, or set CUDA_HOME."; exit 1; }

needs-chromium:
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null || \
	  { echo "Missing: Chromium, in which the tests open the reports. Install it."; exit 1; }

needs-python:
	@$(PYTHON) -c 'import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || \
	  { echo "Missing: Python $(PYTHON_VERSION), with its venv module. Install it, or run make PYTHON=/path/to/python."; exit 1; }

needs-java:
	@"$(JAVA)" -version 2>&1 | grep -Eq 'version "(2[5-9]|[3-9][0-9])' || \
	  { echo "Missing: Java 25 or later, which Spark needs. Install it, or set JAVA_HOME."; exit 1; }

needs-compiler: needs-python
	@command -v $(CXX) >/dev/null || \
	  { echo "Missing: a C++ compiler ($(CXX)), which builds Horovod. Install g++, or set CXX."; exit 1; }
	@$(PYTHON) -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' || \
	  { echo "Missing: Python's C headers, which Horovod's build needs. Install python3-dev."; exit 1; }
