#!/usr/bin/env bash
# The CISPO recipe with the reward of reward.py. Takes the same knobs and overrides as the recipe.
set -euo pipefail

here=$(cd -- "$(dirname -- "$0")" && pwd)
export RUN_DIR=${RUN_DIR:-runs/custom-reward-${DEVICE:-npu}} # another reward is another experiment

exec bash "$here/../../recipes/qwen2.5-0.5b-cispo/run.sh" \
    "reward.custom_reward_function.path='$here/reward.py'" \
    "reward.custom_reward_function.name=compute_score" \
    "$@"
