# Shared by the recipes in this folder, which source it.
set -euo pipefail
EXAMPLES=$(dirname "${BASH_SOURCE[0]}")

fail() {
  echo "error: $*" >&2
  exit 1
}

# find_text FOLDER NAME prints the path of NAME or NAME.gz, and fails if there is neither.
find_text() {
  local path
  for path in "$1/$2" "$1/$2.gz"; do
    [[ -f $path ]] && echo "$path" && return
  done
  return 1
}

# find_pairs FOLDER SPLIT sets PAIRS to the split's two files, or to its one TSV.
find_pairs() {
  local source target table
  if source=$(find_text "$1" "$2.$SRC") && target=$(find_text "$1" "$2.$TGT"); then
    PAIRS=("$source" "$target")
  elif table=$(find_text "$1" "$2.$SRC-$TGT.tsv" || find_text "$1" "$2.tsv"); then
    PAIRS=("$table")
  else
    fail "$1 needs $2.$SRC and $2.$TGT, or $2.tsv (plain or .gz). SRC and TGT name the languages."
  fi
}

# side 1|2 FILE... prints the source or the target side of what find_pairs found.
side() {
  local column=$1
  shift
  if (($# == 2)); then gzip -cdf -- "${!column}"; else gzip -cdf -- "$1" | cut -f "$column"; fi
}

# claim_run SETTINGS FILE... lets a recipe resume in $RUN only with the inputs that it began with.
claim_run() {
  local inputs
  inputs=$(echo "$1" && shift && for file; do cksum <"$file"; done)
  if [[ -f $RUN/inputs && $(<"$RUN/inputs") != "$inputs" ]]; then
    [[ -z $(find "$RUN" -name '*.pt' -o -name '*.bin') ]] ||
      fail "$RUN holds a run with other data or settings. Remove it, or set RUN to a new folder."
  fi
  mkdir -p "$RUN"
  echo "$inputs" >"$RUN/inputs"
}

# train FOLDER ARGUMENT... is fairseq-train with its whole log in FOLDER and its scores on screen.
train() {
  local folder=$1
  shift
  mkdir -p "$folder"
  fairseq-train "$@" --save-dir "$folder/checkpoints" --log-format simple |
    tee -a "$folder/train.log" |
    sed -nu -e '/| WARNING |/p' -e '/done training/s/.*| //p' \
      -e "s/.*| valid | \(epoch [0-9]*\) | valid on 'valid' subset \(.*\)| wps.*/\1 \2/p"
}

# bleu MODEL OUTPUT FLAG... translates the test pairs that find_pairs found, and prints the score.
bleu() {
  local model=$1 output=$2
  shift 2
  side 1 "${PAIRS[@]}" >"$RUN/sources.$SRC"
  side 2 "${PAIRS[@]}" >"$RUN/references.$TGT"
  cmlm translate "$model" "$@" <"$RUN/sources.$SRC" >"$output"
  sacrebleu "$RUN/references.$TGT" --input "$output" --score-only
}

# download FILE PATH... joins gzip files from the Multi30k repository into FILE.
download() {
  local file=$1 path
  shift
  [[ -f $file ]] && return
  mkdir -p "$(dirname "$file")"
  for path; do
    curl --fail --silent --show-error --location "$MULTI30K_URL/$path" ||
      fail "could not download $MULTI30K_URL/$path. If you have the corpus, set DATA to its folder."
  done >"$file.part"
  mv "$file.part" "$file"
}

MULTI30K_URL=${MULTI30K_URL:-https://raw.githubusercontent.com/multi30k/dataset/master/data}

# Multi30k (Elliott et al. 2016) is for non-commercial research and education.
download_multi30k() {
  local language
  for language in "$SRC" "$TGT"; do
    download "$1/train.$language.gz" "task1/raw/train.$language.gz"
    download "$1/valid.$language.gz" "task1/raw/val.$language.gz"
    download "$1/test.$language.gz" "task1/raw/test_2016_flickr.$language.gz"
  done
}
