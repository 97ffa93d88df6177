#!/usr/bin/env bash
# fairseq's cmlm_transformer after a long run, and cmlm_tiny after a short one.
# Run `make multi30k` first, for the data. To repeat a trial of the search, call stock_cmlm.sh.
source "$(dirname "$0")/../examples/common.sh"
SOURCE_RUN=${SOURCE_RUN:-runs/multi30k} RUN=${RUN:-runs/time-to-quality}
STOCK_UPDATES=${STOCK_UPDATES:-11400} UPDATES=${UPDATES:-1300}
mkdir -p "$RUN"

# score CHECKPOINT FLAG... prints sacreBLEU against the references that make multi30k left.
score() {
  fairseq-generate "$SOURCE_RUN/data" --post-process sentencepiece --batch-size 64 --path "$@" \
    2>>"$RUN/generate.log" | grep '^D-' | sort -t- -k2,2n | cut -f3 |
    sacrebleu "$SOURCE_RUN/references.en" --score-only
}

if [[ ! -d $RUN/stock ]]; then
  SECONDS=0
  "$(dirname "$0")/stock_cmlm.sh" "$SOURCE_RUN/data" "$RUN/stock" "$STOCK_UPDATES" --lr 3e-3 \
    --dropout 0 --encoder-normalize-before --decoder-normalize-before \
    --validate-interval 5 --save-interval 5 >"$RUN/stock.log"
  echo "stock: trained in $SECONDS s"
fi
if [[ ! -d $RUN/checkpoints ]]; then
  SECONDS=0
  train "$RUN" "$SOURCE_RUN/data" --user-dir cmlm_plugin --task cmlm --criterion cmlm_loss \
    --arch cmlm_tiny --share-all-embeddings --dropout 0 --length-loss-factor 0.1 \
    --optimizer muon --lr 1e-2 --muon-lr-scale 1 --clip-norm 1 \
    --lr-scheduler trapezoid --warmup-updates 50 --decay-fraction 0.9 --max-update "$UPDATES" \
    --max-tokens 2048 --update-ordered-indices-seed --num-workers 0 \
    --validate-interval 9999 --save-interval 9999
  echo "ours: trained in $SECONDS s"
fi

for setting in "4 2" "10 5"; do
  read -r passes lengths <<<"$setting"
  # The stock decoder makes one pass more than it is asked for.
  stock=$(score "$RUN/stock/checkpoint_last.pt" --task translation_lev \
    --iter-decode-max-iter $((passes - 1)) --iter-decode-force-max-iter \
    --iter-decode-with-beam "$lengths")
  ours=$(score "$RUN/checkpoints/checkpoint_last.pt" --user-dir cmlm_plugin --task cmlm \
    --iter-decode-max-iter "$passes" --beam "$lengths")
  echo "T=$passes l=$lengths: stock $stock, ours $ours"
done
