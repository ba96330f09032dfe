#!/usr/bin/env bash
set -xeuo pipefail
SCRIPT_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
die() {
    echo "error: $*" >&2
    exit 1
}
cd /cluster-absent/verl || exit 1
[[ -d /cluster-absent/model ]] || die "no model"
if [ ! -f /cluster-absent/train.parquet ]; then
    echo "no data"
    exit 2
fi
command -v hf >/dev/null || die "install huggingface_hub"
pip install -q mathruler
hf download Qwen/Qwen3-0.6B --local-dir /cluster-absent/model
python3 examples/data_preprocess/gsm8k.py --local_dir /cluster-absent/gsm8k
LOG=/cluster-absent/logs/$(date +%Y%m%d_%H%M%S).log
mkdir -p "$(dirname "$LOG")"
exec > >(tee -a "$LOG") 2>&1
trap 'kill 0' EXIT
(while true; do npu-smi info >>"$LOG.npu"; sleep 60; done) &
source "$SCRIPT_DIR/settings.sh"
PYTHONUNBUFFERED=1 /opt/conda-absent/envs/verl/bin/python3.11 -u -m verl.trainer.main_ppo "${SETTINGS[@]}" "$@" \
    2>&1 | tee /cluster-absent/train.log
