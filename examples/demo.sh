#!/usr/bin/env bash
# Train a tiny CMLM on a synthetic German-English corpus and watch it translate. Needs no network.
source "$(dirname "$0")/common.sh"
RUN=${RUN:-runs/demo}

echo "== Writing a synthetic German-English corpus"
python "$EXAMPLES/synthetic_corpus.py" "$RUN/raw"
claim_run demo "$RUN"/raw/*
[[ -d $RUN/data ]] || cmlm prepare -s de -t en --vocab-size 600 --out "$RUN/data" \
  --train "$RUN"/raw/train.{de,en} --valid "$RUN"/raw/valid.{de,en} --test "$RUN"/raw/test.{de,en}

if [[ ! -d $RUN/model ]]; then
  echo "== Training (the whole log is $RUN/train.log)"
  train "$RUN" "$RUN/data" --user-dir cmlm_plugin --task cmlm --criterion cmlm_loss \
    --arch cmlm_tiny --encoder-layers 2 --decoder-layers 2 --share-all-embeddings --dropout 0 \
    --optimizer muon --lr 5e-3 --clip-norm 1 \
    --lr-scheduler trapezoid --warmup-updates 40 --max-update 700 \
    --max-tokens 1024 --num-workers 0 --save-interval-updates 650 --no-epoch-checkpoints
  cmlm average "$RUN/checkpoints" --last 2 --out "$RUN/model"
fi

echo "== Scores on 300 unseen synthetic sentences, by the number of passes"
for passes in 1 4 10; do
  printf 'T=%-3s' "$passes"
  cmlm translate "$RUN/model" --iterations "$passes" <"$RUN/raw/test.de" |
    python "$EXAMPLES/score_synthetic.py" "$RUN/raw/test.answers"
done

echo "== One sentence, pass by pass; the pieces in brackets are masked again"
head -n 1 "$RUN/raw/test.de"
head -n 1 "$RUN/raw/test.de" | cmlm translate "$RUN/model" --iterations 4 --trace

echo "== Translate a line of your own (the model knows only the words in $RUN/raw/train.de)"
printf 'echo "Heute hat der Hund einem Kind den Ball gebracht." | %q translate %q\n' \
  "$(command -v cmlm)" "$RUN/model"
