#!/usr/bin/env bash
# From raw parallel text to a scored model folder. It downloads Multi30k, or takes any corpus:
#
#   DATA=my_corpus SRC=fr TGT=en RUN=runs/mine examples/multi30k.sh [more fairseq-train flags]
#
# DATA holds train, valid and test, each as SPLIT.SRC and SPLIT.TGT or as SPLIT.tsv, plain or .gz.
# BINARISED names data to train on in its place, such as cmlm distill's.
# Run it again after an interruption and it resumes.
source "$(dirname "$0")/common.sh"
SRC=${SRC:-de} TGT=${TGT:-en} RUN=${RUN:-runs/multi30k}
ARCH=${ARCH:-cmlm_tiny} VOCAB_SIZE=${VOCAB_SIZE:-4000} UPDATES=${UPDATES:-2400}

if [[ -z ${DATA:-} ]]; then
  DATA=$RUN/raw
  download_multi30k "$DATA"
fi
[[ -z ${BINARISED:-} || -d $BINARISED ]] || fail "BINARISED=$BINARISED is not a folder."
find_pairs "$DATA" train && TRAIN=("${PAIRS[@]}")
find_pairs "$DATA" valid && VALID=("${PAIRS[@]}")
find_pairs "$DATA" test
claim_run "$SRC $TGT $ARCH $VOCAB_SIZE $UPDATES $*" "${TRAIN[@]}" "${VALID[@]}" "${PAIRS[@]}" \
  ${BINARISED:+"$BINARISED"/train.*}

BINARISED=${BINARISED:-$RUN/data}
[[ -d $BINARISED ]] || cmlm prepare -s "$SRC" -t "$TGT" --vocab-size "$VOCAB_SIZE" \
  --train "${TRAIN[@]}" --valid "${VALID[@]}" --test "${PAIRS[@]}" --out "$BINARISED"

if [[ " $* " == *" --left-to-right "* ]]; then
  DROPOUT=0.1 VALIDATION='{"beam": 1}'
  SETTINGS=("--beam 1" "--beam 5")
else
  # Masking is noise enough for a run this short. A longer one needs --dropout 0.1 or more.
  DROPOUT=0 VALIDATION='{"iter_decode_max_iter": 4, "beam": 1}'
  SETTINGS=("--iterations 1 --beam 5" "--iterations 4 --beam 2" "--iterations 10 --beam 5")
fi

if [[ ! -d $RUN/model ]]; then
  # Checkpoints follow updates and not epochs, so that a corpus of any size gets six.
  train "$RUN" "$BINARISED" --user-dir cmlm_plugin --task cmlm --criterion cmlm_loss \
    --arch "$ARCH" --share-all-embeddings --dropout "$DROPOUT" --length-loss-factor 0.1 \
    --optimizer muon --lr 1e-2 --muon-lr-scale 1 --clip-norm 1 \
    --lr-scheduler trapezoid --warmup-updates 50 --decay-fraction 0.9 --max-update "$UPDATES" \
    --max-tokens 2048 --update-ordered-indices-seed --num-workers 0 \
    --save-interval-updates $(((UPDATES + 5) / 6)) --save-interval 9999 --validate-interval 9999 \
    --eval-bleu --eval-bleu-args "$VALIDATION" \
    --best-checkpoint-metric bleu --maximize-best-checkpoint-metric "$@"
  cmlm average "$RUN/checkpoints" --best 1 --out "$RUN/model"
fi

echo "Test BLEU (sacreBLEU, cased) of $RUN/model:"
for setting in "${SETTINGS[@]}"; do
  read -ra flags <<<"$setting"
  score=$(bleu "$RUN/model" "$RUN/test.${setting//[ -]/}.$TGT" "${flags[@]}")
  printf '  %-26s%s\n' "$setting" "$score"
done
