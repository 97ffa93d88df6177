#!/usr/bin/env bash
# The Mask-Predict paper's WMT14 En-De recipe. NOT RUN at this scale, nor on any GPU.
#
#   examples/wmt_paper.sh DATA [more fairseq-train flags]
#
# DATA is a folder from: cmlm prepare -s en -t de --vocab-size 32768 ...
# The paper's best scores need training targets that a left-to-right model has translated.
# For several machines, run it on each with NODES, NODE_RANK and MASTER_ADDR set.
source "$(dirname "$0")/common.sh"
DATA=${1:?give the binarised data folder} && shift
RUN=${RUN:-runs/wmt} GPUS=${GPUS:-8} NODES=${NODES:-1} NODE_RANK=${NODE_RANK:-0}

# The paper's batch is 128k tokens: 16 shares of 8,192. Fewer GPUs take several shares each.
((16 % (GPUS * NODES) == 0)) || fail "GPUS times NODES must be 1, 2, 4, 8 or 16."

torchrun --nproc-per-node "$GPUS" --nnodes "$NODES" --node-rank "$NODE_RANK" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${MASTER_PORT:-29500}" \
  -m fairseq_cli.train "$DATA" --user-dir cmlm_plugin --task cmlm --criterion cmlm_loss \
  --arch cmlm_paper --share-all-embeddings --dropout 0.3 --label-smoothing 0.1 \
  --optimizer adam --adam-betas '(0.9, 0.999)' --adam-eps 1e-6 --weight-decay 0.01 \
  --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 10000 --warmup-init-lr 1e-7 \
  --max-update 300000 --max-tokens 8192 --update-freq $((16 / (GPUS * NODES))) --fp16 \
  --save-dir "$RUN/checkpoints" "$@"

((NODE_RANK == 0)) || exit 0
cmlm average "$RUN/checkpoints" --best 5 --out "$RUN/model"
fairseq-generate "$DATA" --user-dir cmlm_plugin --task cmlm --path "$RUN/model/model.pt" \
  --iter-decode-max-iter 10 --beam 5 --scoring sacrebleu --post-process sentencepiece --quiet
