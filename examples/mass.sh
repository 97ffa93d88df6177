#!/usr/bin/env bash
# Does MASS help a translator that has only 3,000 pairs? This pre-trains on plain text, fine-tunes
# a CMLM, trains a control from scratch, and scores both. It downloads Multi30k, or takes any text:
#
#   DATA=pairs MONO=text SRC=fr TGT=en RUN=runs/mine examples/mass.sh
#
# DATA is laid out as for multi30k.sh. MONO holds train.SRC and train.TGT, plain or .gz.
source "$(dirname "$0")/common.sh"
SRC=${SRC:-de} TGT=${TGT:-en} RUN=${RUN:-runs/mass}
PAIR_COUNT=${PAIR_COUNT:-3000} VOCAB_SIZE=${VOCAB_SIZE:-4000} UPDATES=${UPDATES:-4500}
TUNING_UPDATES=${TUNING_UPDATES:-500} SCRATCH_UPDATES=${SCRATCH_UPDATES:-1000}

if [[ -z ${DATA:-} && -z ${MONO:-} ]]; then
  DATA=$RUN/raw MONO=$RUN/raw/mono
  download_multi30k "$DATA"
  for language in "$SRC" "$TGT"; do
    download "$MONO/train.$language.gz" task2/raw/train.{1..5}."$language".gz
  done
fi
[[ -n ${DATA:-} && -n ${MONO:-} ]] || fail "set both DATA and MONO, or neither."
find_pairs "$DATA" train && TRAIN=("${PAIRS[@]}")
find_pairs "$DATA" valid && VALID=("${PAIRS[@]}")
find_pairs "$DATA" test
TEXTS=()
for language in "$SRC" "$TGT"; do
  TEXTS+=("$(find_text "$MONO" "train.$language")") || fail "$MONO needs train.$language (or .gz)."
done
claim_run "$SRC $TGT $PAIR_COUNT $VOCAB_SIZE $UPDATES $TUNING_UPDATES $SCRATCH_UPDATES $*" \
  "${TRAIN[@]}" "${VALID[@]}" "${PAIRS[@]}" "${TEXTS[@]}"

if [[ ! -d $RUN/data ]]; then
  side 1 "${TRAIN[@]}" | sed -n "1,${PAIR_COUNT}p" >"$RUN/pairs.$SRC"
  side 2 "${TRAIN[@]}" | sed -n "1,${PAIR_COUNT}p" >"$RUN/pairs.$TGT"
  cmlm prepare -s "$SRC" -t "$TGT" --vocab-size "$VOCAB_SIZE" --out "$RUN/data" \
    --train "$RUN"/pairs.{"$SRC","$TGT"} --valid "${VALID[@]}" --test "${PAIRS[@]}" \
    --mono "$SRC" "${TEXTS[0]}" --mono "$TGT" "${TEXTS[1]}"
fi

# stage NAME FLAG... trains into $RUN/NAME/model, unless that is done. Flags given to this script
# go to every stage, because the stages must agree on the network's size.
EXTRA=("$@")
stage() {
  local folder=$RUN/$1
  shift
  [[ -d $folder/model ]] && return
  echo "== $folder"
  train "$folder" "$RUN/data" --user-dir cmlm_plugin --criterion cmlm_loss \
    --arch cmlm_tiny --share-all-embeddings --optimizer muon --clip-norm 1 \
    --lr-scheduler trapezoid --max-tokens 2048 --update-ordered-indices-seed --num-workers 0 \
    --save-interval-updates 500 --save-interval 9999 --validate-interval 9999 \
    "$@" ${EXTRA[@]+"${EXTRA[@]}"}
  cmlm average "$folder/checkpoints" --last 1 --out "$folder/model"
}

stage mass --task mass --mass-parallel --mass-pairs "$SRC-$TGT,$TGT-$SRC" \
  --dropout 0 --lr 5e-3 --max-update "$UPDATES"
stage pretrained --task cmlm --finetune-from-model "$RUN/mass/model/model.pt" \
  --dropout 0.2 --lr 2e-3 --warmup-updates 50 --max-update "$TUNING_UPDATES"
stage scratch --task cmlm \
  --dropout 0.2 --lr 5e-3 --warmup-updates 50 --max-update "$SCRATCH_UPDATES"

echo "Test BLEU (sacreBLEU, cased) at T=10, l=5:"
for name in scratch pretrained; do
  score=$(bleu "$RUN/$name/model" "$RUN/$name/test.$TGT")
  printf '  %-11s %s\n' "$name" "$score"
done
