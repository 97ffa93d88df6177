PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Recipes read these from the environment, which keeps paths with spaces whole.
export DATA MONO RUN

.PHONY: demo test lint multi30k multi30k-best mass bench bench-base bench-trained bench-training
# Timings need the machine to themselves.
.NOTPARALLEL:

demo: .venv/ready
	examples/demo.sh

multi30k: .venv/ready
	examples/multi30k.sh

multi30k-best: .venv/ready
	examples/multi30k_best.sh

mass: .venv/ready
	examples/mass.sh

bench: bench-base bench-trained bench-training

bench-base: .venv/bench-ready
	python benchmarks/decoding_base.py

bench-trained: .venv/bench-ready
	RUN=runs/multi30k examples/multi30k.sh
	benchmarks/train_peers.sh runs/multi30k/data runs/bench transformer
	benchmarks/train_peers.sh runs/multi30k/data runs/bench stock
	python benchmarks/decoding_trained.py

bench-training: .venv/ready
	python benchmarks/training_speed.py

.venv/bench-ready: .venv/ready
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@

test: .venv/ready
	pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/ready
	ruff check .
	ruff format --check .
	mypy

.venv/ready: setup.py constraints.txt
	@command -v $(firstword $(CXX)) >/dev/null || { \
	  echo "error: fairseq is built from source and needs a C++ compiler, but $(CXX) was not found." ;\
	  echo "Install one: apt install g++, dnf install gcc-c++, or xcode-select --install." ;\
	  exit 1; } >&2
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	.venv/bin/pip install --quiet --no-deps fairseq==0.12.2
	touch $@
