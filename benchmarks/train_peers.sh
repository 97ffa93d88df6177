#!/usr/bin/env bash
# Train fairseq's own models at cmlm_tiny's size, for decoding_trained.py. It resumes.
#   train_peers.sh DATA OUT transformer|stock
set -euo pipefail
DATA=$1 OUT=$2/$3 UPDATES=${PEER_UPDATES:-3600}
[[ -f $OUT/done ]] && exit
mkdir -p "$OUT"
COMMON=(--encoder-normalize-before --decoder-normalize-before --lr 3e-3 --max-tokens 2048
  --distributed-world-size 1 --validate-interval 10 --save-interval 10)
echo "Training $OUT; the log is $OUT/train.log"
if [[ $3 == stock ]]; then
  "$(dirname "$0")/stock_cmlm.sh" "$DATA" "$OUT" "$UPDATES" --dropout 0 "${COMMON[@]}"
else
  fairseq-train "$DATA" --arch transformer --share-all-embeddings --dropout 0.1 \
    --encoder-layers 3 --decoder-layers 3 --encoder-embed-dim 128 --encoder-ffn-embed-dim 512 \
    --encoder-attention-heads 4 --decoder-attention-heads 4 \
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay 0.01 --clip-norm 1 \
    --lr-scheduler polynomial_decay --warmup-updates 200 \
    --max-update "$UPDATES" --total-num-update "$UPDATES" \
    --save-dir "$OUT" --no-epoch-checkpoints --log-format simple "${COMMON[@]}"
fi >>"$OUT/train.log"
touch "$OUT/done"
