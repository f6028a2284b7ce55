# make stage1 stage2 refit DATASET=rap [DATA=dir] [CONFIG=cpu] [SET="refit.lr=0.01 ..."] [CACHE=dir]
# Make only installs and calls the command line; `attrbank --help` has everything else.
.NOTPARALLEL:
.PHONY: help install install-refit install-predict stage1 stage2 refit status demo test test-fast lint

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := "$(BIN)/python" -m pip install --quiet
COMPILE := "$(BIN)/python" -m compileall -q pipeline cli
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 4

quote = '$(subst ','\'',$(1))'
option = $(if $(2),$(1) $(call quote,$(2)))
each = $(foreach value,$(2),$(call option,$(1),$(value)))
SHARED = $(call each,--config,$(CONFIG)) $(call each,--set,$(SET)) $(call option,--cache,$(CACHE))
OPTIONS = $(strip $(call option,--dataset,$(DATASET)) $(call option,--data,$(DATA)) $(SHARED))

help:
	@echo 'make stage1 stage2 refit DATASET=rap [DATA=dir] [CONFIG=cpu] [SET="refit.lr=0.01 ..."] [CACHE=dir]'
	@echo 'make install | install-refit | install-predict | demo | status | test | test-fast | lint'

install: $(VENV)/.training

install-refit: $(VENV)/.refit

install-predict: $(VENV)/.predict

stage1 stage2: $(VENV)/.training
	"$(BIN)/attrbank" $@ $(OPTIONS)

refit: $(VENV)/.refit
	"$(BIN)/attrbank" refit $(OPTIONS)

status: $(VENV)/.refit
	"$(BIN)/attrbank" status $(call option,--cache,$(CACHE))

demo: $(VENV)/.training
	"$(BIN)/attrbank" run --dataset demo $(strip $(SHARED))

test: $(VENV)/.dev
	$(PYTEST)

test-fast: $(VENV)/.dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-logo
	"$(BIN)/python" tests/import_cycles.py

$(VENV)/.pip:
	$(PYTHON) -m venv "$(VENV)"
	$(INSTALL) "pip>=25.1"
	@touch $@

$(VENV)/.predict: pyproject.toml | $(VENV)/.pip
	$(INSTALL) --group predict
	$(INSTALL) --no-deps --editable .
	$(COMPILE)
	@touch $@

$(VENV)/.refit: pyproject.toml | $(VENV)/.pip
	$(INSTALL) --editable .
	$(COMPILE)
	@touch $@

$(VENV)/.training: $(VENV)/.refit
	$(INSTALL) --editable ".[train,onnx,video,detect,app,parquet]"
	@touch $@

$(VENV)/.dev: $(VENV)/.training
	$(INSTALL) --editable ".[train,predict,parquet,cluster,http,s3,onnx,video,detect,app,histograms,tensorboard,mlflow]" --group dev
	@touch $@
