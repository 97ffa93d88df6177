#!/usr/bin/env bash
# Does MASS help a translator that has only 3,000 pairs? This pre-trains on plain text with
# those pairs mixed in, fine-tunes a CMLM, trains a control from scratch, and scores both.
# It downloads Multi30k, or takes any text:
#
#   DATA=pairs MONO=text SRC=fr TGT=en RUN=runs/mine examples/mass.sh
#
# DATA is laid out as for multi30k.sh. MONO holds train.SRC and train.TGT, plain or .gz.
# PRETRAINING replaces the --mass-* flags, and TRANSLATOR adds flags such as --left-to-right.
source "$(dirname "$0")/common.sh"
SRC=${SRC:-de} TGT=${TGT:-en} RUN=${RUN:-runs/mass}
PAIR_COUNT=${PAIR_COUNT:-3000} VOCAB_SIZE=${VOCAB_SIZE:-4000} UPDATES=${UPDATES:-4500}
TUNING_UPDATES=${TUNING_UPDATES:-800} SCRATCH_UPDATES=${SCRATCH_UPDATES:-1100}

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
claim_run "$SRC $TGT $PAIR_COUNT $VOCAB_SIZE $UPDATES $TUNING_UPDATES $SCRATCH_UPDATES $*
${PRETRAINING-default} ${TRANSLATOR:-}" \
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
    --lr-scheduler trapezoid --warmup-updates 50 --decay-fraction 0.9 \
    --max-tokens 2048 --update-ordered-indices-seed --num-workers 0 \
    --save-interval-updates 500 --save-interval 9999 --validate-interval 9999 \
    "$@" ${EXTRA[@]+"${EXTRA[@]}"}
  cmlm average "$folder/checkpoints" --last 1 --out "$folder/model"
}

read -ra pretraining <<<"${PRETRAINING---mass-parallel --mass-pairs $SRC-$TGT,$TGT-$SRC}"
read -ra translator <<<"--task cmlm --length-loss-factor 0.1 ${TRANSLATOR:-}"
stage mass --task mass --dropout 0 --lr 1e-2 --muon-lr-scale 0.8 --max-update "$UPDATES" \
  ${pretraining[@]+"${pretraining[@]}"}
stage pretrained --finetune-from-model "$RUN/mass/model/model.pt" \
  --dropout 0.15 --lr 5e-3 --muon-lr-scale 1.5 --max-update "$TUNING_UPDATES" "${translator[@]}"
stage scratch \
  --dropout 0.25 --lr 4e-3 --max-update "$SCRATCH_UPDATES" "${translator[@]}"

echo "Test BLEU (sacreBLEU, cased) with the default decoding:"
for name in scratch pretrained; do
  score=$(bleu "$RUN/$name/model" "$RUN/$name/test.$TGT")
  printf '  %-11s %s\n' "$name" "$score"
done
