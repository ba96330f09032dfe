#!/usr/bin/env bash
# Runs any recipe in the official Ascend image. On several nodes, run it on each with NODE_RANK and MASTER_ADDR.
#   WORK=/shared MODEL_PATH=/shared/models/Qwen3-8B DATA_ROOT=/shared/data bash examples/docker/run.sh recipes/x/run.sh
set -euo pipefail

: "${1:?name the launcher, such as recipes/qwen3-8b-grpo/run.sh}"
WORK=${WORK:?set WORK to the folder that holds the models, the data and RUN_DIR}
CHIP=${CHIP:-910b} # or a3
IMAGE=${IMAGE:-quay.io/ascend/verl:v0.9.1-cann9.1.0-torch_npu2.10.0.post4-$CHIP-ubuntu22.04-py3.12-vllm}

options=(--rm --init --network host --ipc host --ulimit nofile=65536 --workdir "$PWD" --volume "$PWD:$PWD")
[[ $WORK == "$PWD" ]] || options+=(--volume "$WORK:$WORK")
clone=$(CDPATH='' cd -- "$(dirname -- "$0")/../.." && pwd)
[[ $clone == "$PWD" || $clone == "$WORK" ]] || options+=(--volume "$clone:$clone")
for device in /dev/davinci[0-9]* /dev/davinci_manager /dev/devmm_svm /dev/hisi_hdc; do
    options+=(--device "$device")
done
for path in /usr/local/Ascend/driver /usr/local/dcmi /usr/local/bin/npu-smi /etc/ascend_install.info /etc/hccn.conf; do
    if [[ -e $path ]]; then options+=(--volume "$path:$path:ro"); fi
done
# The launcher's knobs and variables, by name only, so that no value shows in the process list.
for knob in $(grep -oE '^[A-Z_]+=|\$\{[A-Z_]+:-|worker_env [A-Z_]+=' -- "$1" | grep -oE '[A-Z][A-Z_]*' | sort -u) \
    RUN_DIR DEVICE DRY_RUN TRIAL PREFLIGHT NODE_RANK MASTER_ADDR RAY_PORT MAX_RESTARTS JOIN_SECONDS STALL_SECONDS \
    ALLOW_CHANGES MAX_LOST_SHARE ASCEND_RT_VISIBLE_DEVICES HCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME VLLM_HOST_IP \
    PIP_INDEX_URL; do
    if [[ -v $knob ]]; then options+=(--env "$knob"); fi
done

# shellcheck disable=SC2016 # the container's shell expands them
exec docker run "${options[@]}" "$IMAGE" bash -c 'source "$0" && exec bash "$@"' "$clone/examples/docker/prepare.sh" "$@"
