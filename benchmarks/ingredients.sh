#!/usr/bin/env bash
# What each ingredient of make multi30k-best adds, on the validation set, in about equal time.
# Run that recipe first, with the same DATA and MONO: Multi30k's other captions, which make mass
# downloads. Name some trials, or none to run them all.
source "$(dirname "$0")/../examples/common.sh"
SRC=de TGT=en SOURCE_RUN=${SOURCE_RUN:-runs/multi30k-best} RUN=${RUN:-runs/ingredients}
DATA=${DATA:-$SOURCE_RUN/raw}
MONO=${MONO:-runs/mass/raw/mono}
GERMAN=$(find_text "$MONO" train.de) && ENGLISH=$(find_text "$MONO" train.en) ||
  fail "$MONO needs train.de and train.en."
REAL=$SOURCE_RUN/teacher/data DISTILLED=$SOURCE_RUN/distilled/data
TEACHER=$SOURCE_RUN/teacher/model
find_pairs "$DATA" valid
claim_run ingredients "$TEACHER/model.pt" "$DISTILLED"/train.*

# learn NAME DATA UPDATES FLAG... trains $RUN/NAME/model, unless that is done.
learn() {
  local folder=$RUN/$1 data=$2 updates=$3
  shift 3
  [[ -d $folder/model ]] && return
  train "$folder" "$data" --user-dir cmlm_plugin --task cmlm --criterion cmlm_loss \
    --arch cmlm_tiny --share-all-embeddings --dropout 0 --length-loss-factor 0.1 \
    --optimizer muon --lr 1e-2 --muon-lr-scale 1 --clip-norm 1 \
    --lr-scheduler trapezoid --warmup-updates 50 --decay-fraction 0.9 --max-update "$updates" \
    --max-tokens 2048 --update-ordered-indices-seed --num-workers 0 \
    --disable-validation --save-interval 9999 "$@"
  cmlm average "$folder/checkpoints" --last 1 --out "$folder/model"
}

# The updates make up for each objective's cost.
trial() {
  local start=(--finetune-from-model "$TEACHER/model.pt")
  case $1 in
    real) learn "$1" "$REAL" 900 ;;
    distilled)
      [[ -d $RUN/pairs ]] ||
        cmlm distill "$TEACHER" "$REAL" --beam 2 --decode-precision int8 --out "$RUN/pairs"
      learn "$1" "$RUN/pairs" 900 ;;
    mono) learn "$1" "$DISTILLED" 900 ;;
    mass)
      [[ -d $RUN/text ]] || cmlm prepare --sentencepiece-model "$REAL/sentencepiece.bpe.model" \
        --mono de "$GERMAN" --mono en "$ENGLISH" --out "$RUN/text"
      learn pretraining "$RUN/text" 350 --task mass --mass-parallel
      learn "$1" "$DISTILLED" 600 --finetune-from-model "$RUN/pretraining/model/model.pt" ;;
    teacher) learn "$1" "$DISTILLED" 900 "${start[@]}" ;;
    glancing) learn "$1" "$DISTILLED" 660 "${start[@]}" --glancing 0.5 ;;
    correction) learn "$1" "$DISTILLED" 660 "${start[@]}" --correction 0.3 ;;
    ctc) learn "$1" "$DISTILLED" 430 "${start[@]}" --ctc-stretch 1.5 ;;
    ctc-correction) learn "$1" "$DISTILLED" 430 "${start[@]}" --ctc-stretch 1.5 --correction 0.3 ;;
    all) learn "$1" "$DISTILLED" 430 "${start[@]}" --ctc-stretch 1.5 --correction 0.3 --glancing 0.25 ;;
    *) fail "there is no trial named $1." ;;
  esac
  rm -f "$RUN/$1/report.html"
  cmlm report "$RUN/$1/model" "${PAIRS[@]}" --iterations 1 4 --beam 2 --out "$RUN/$1/report.html" |
    sed -n 1,5p
}

(($#)) || set -- real distilled mono mass teacher glancing correction ctc ctc-correction all
for name; do
  echo "== $name"
  trial "$name"
done
