# Each target sets up .venv first. EXTRAS adds to it, as in `make test EXTRAS=torch` or `make install EXTRAS=cuda`.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
EXTRAS ?=
CUDA_VENV ?= .venv-cuda

BIN := $(VENV)/bin
comma := ,
ALL_EXTRAS := dev$(if $(EXTRAS),$(comma)$(EXTRAS))
INSTALLED := $(VENV)/.installed-$(subst $(comma),-,$(ALL_EXTRAS))

.PHONY: install lean demo test lint rehearse

install: $(INSTALLED)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "coat_jax needs Python 3.11 or 3.12. Name one with PYTHON=..." >&2; exit 2; }
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[$(ALL_EXTRAS)]'
	touch $@

# All but TensorFlow, SeqIO and TFDS, which only `coat_jax.tasks`, sources from those libraries and T5X need.
lean: | $(BIN)/pip
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
		| grep -Ev '^(seqio|tensorflow)' > $(VENV)/lean.txt
	$(BIN)/python -m pip install --quiet -c constraints.txt -r $(VENV)/lean.txt $(ALSO)
	$(BIN)/python -m pip install --quiet --no-deps -e .

demo: install
	$(BIN)/coat demo

# The tests make and free many arrays, and fresh pages are slow to get in a virtual machine.
test: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=536870912
test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Compiles the main recipes for an A100, with no card. CUDA's libraries take 4.5 GB, so it has an environment of its own.
rehearse: $(CUDA_VENV)/.installed
	$(CUDA_VENV)/bin/python -c 'import jax_cuda13_plugin'
	$(CUDA_VENV)/bin/python -m pytest --numprocesses 2 tests/planning/test_rehearsal.py $(ARGS)

$(CUDA_VENV)/.installed: pyproject.toml constraints.txt
	$(MAKE) lean VENV=$(CUDA_VENV) ALSO="--no-compile 'jax[cuda13]' hypothesis pytest pytest-timeout pytest-xdist"
	touch $@
