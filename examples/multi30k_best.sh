#!/usr/bin/env bash
# A CMLM that nears its left-to-right teacher in four passes: train the teacher, let it translate
# the training text, and train the student on that. It downloads Multi30k, or takes any corpus:
#
#   DATA=pairs MONO=text SRC=fr TGT=en RUN=runs/mine examples/multi30k_best.sh [fairseq-train flags]
#
# DATA is laid out as for multi30k.sh. MONO is optional: more source text, as a file or a folder
# with train.SRC. Flags go to both models, STUDENT_FLAGS to the student alone, and DISTILL_FLAGS
# to cmlm distill.
# Run it again after an interruption and it resumes.
source "$(dirname "$0")/common.sh"
SRC=${SRC:-de} TGT=${TGT:-en} RUN=${RUN:-runs/multi30k-best}
RUN=${RUN%/}
[[ -z ${UPDATES:-}${BINARISED:-} ]] ||
  fail "this recipe takes neither UPDATES nor BINARISED. Set TEACHER_UPDATES or STUDENT_UPDATES."

if [[ -z ${DATA:-} ]]; then
  DATA=$RUN/raw
  download_multi30k "$DATA"
fi
export SRC TGT DATA
TEXT=${MONO:-}
if [[ -n $TEXT && ! -f $TEXT ]]; then
  TEXT=$(find_text "$MONO" "train.$SRC") ||
    fail "MONO=$MONO is neither a file nor a folder with train.$SRC (plain or .gz)."
fi
TEACHER=$RUN/teacher DISTILLED=$RUN/distilled STUDENT=$RUN/student

echo "== The teacher"
RUN=$TEACHER UPDATES=${TEACHER_UPDATES:-6600} "$EXAMPLES/multi30k.sh" \
  --left-to-right --dropout 0.2 --weight-decay 0.1 --max-tokens 4096 "$@"

echo "== Its translations"
RUN=$DISTILLED claim_run "${DISTILL_FLAGS:-}" "$TEACHER/model/model.pt" ${TEXT:+"$TEXT"}
read -ra own_flags <<<"${DISTILL_FLAGS:-}"
[[ -d $DISTILLED/data ]] || cmlm distill "$TEACHER/model" "$TEACHER/data" ${TEXT:+--mono "$TEXT"} \
  --out "$DISTILLED/data" ${own_flags[@]+"${own_flags[@]}"}

echo "== The student"
read -ra own_flags <<<"${STUDENT_FLAGS:-}"
RUN=$STUDENT BINARISED=$DISTILLED/data UPDATES=${STUDENT_UPDATES:-3600} "$EXAMPLES/multi30k.sh" \
  --finetune-from-model "$TEACHER/model/model.pt" --ctc-stretch 1.5 --glancing 0.25 \
  --correction 0.3 --dropout 0.1 --weight-decay 0.05 --max-tokens 4096 "$@" \
  ${own_flags[@]+"${own_flags[@]}"}

echo "== The student against its teacher's beam 5, by paired bootstrap"
sacrebleu "$STUDENT/references.$TGT" --metrics bleu chrf --paired-bs --format text --quiet --input \
  "$TEACHER/test.beam5.$TGT" "$STUDENT"/test.iterations{4beam2,1beam5}."$TGT"
