#!/usr/bin/env bash
# Train fairseq's own cmlm_transformer at cmlm_tiny's size: stock_cmlm.sh DATA OUT UPDATES [flags]
set -euo pipefail
DATA=$1 OUT=$2 UPDATES=$3
shift 3
fairseq-train "$DATA" --task translation_lev --noise random_mask \
  --criterion nat_loss --label-smoothing 0.1 \
  --arch cmlm_transformer --share-all-embeddings --pred-length-offset \
  --encoder-layers 3 --decoder-layers 3 --encoder-embed-dim 128 --encoder-ffn-embed-dim 512 \
  --encoder-attention-heads 4 --decoder-attention-heads 4 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay 0.01 --clip-norm 1 \
  --lr-scheduler polynomial_decay --warmup-updates 200 \
  --max-update "$UPDATES" --total-num-update "$UPDATES" --max-tokens 2048 --num-workers 0 \
  --fixed-validation-seed 1 --save-dir "$OUT" --no-epoch-checkpoints --log-format simple "$@"
