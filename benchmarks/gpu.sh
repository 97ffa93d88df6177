#!/usr/bin/env bash
# Every check and timing on one CUDA device. It needs no network and no data.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c "import sys, torch; torch.cuda.is_available() or sys.exit('error: torch finds no GPU.')"
export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}
pytest tests/gpu
python benchmarks/decoding_base.py --device cuda
python benchmarks/training_speed.py --device cuda --rounds 1
