#!/bin/sh
set -e
DEVICE=$(python3 -c 'import torch_npu' 2>/dev/null && echo npu || echo gpu)
CARDS=$(python3 -c 'import torch; print(torch.cuda.device_count())')
GPUS=$(nvidia-smi -L | wc -l)
LENGTH=$(python3 -c 'print(4 * 256)')
RESPONSE=$(python3 - <<PY
print($LENGTH * 2)
PY
)
. "$(dirname "$0")/settings.sh"
python -m verl.trainer.main_ppo "${SETTINGS[@]}" \
    trainer.device=$DEVICE \
    trainer.n_gpus_per_node=$CARDS \
    actor_rollout_ref.rollout.tensor_model_parallel_size=$((GPUS / 4)) \
    data.max_prompt_length=$LENGTH \
    data.max_response_length=$RESPONSE
