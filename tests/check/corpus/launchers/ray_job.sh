#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "$0")/settings.sh"
RUNTIME_ENV=$(mktemp)
cat >"$RUNTIME_ENV" <<YAML
working_dir: ./
env_vars:
  HCCL_BUFFSIZE: "200"
YAML
if [ "${NODE_RANK:-0}" != 0 ]; then
    ray start --address=head:6379 --block
    exit 0
fi
until ray status | grep -q 'never printed'; do sleep 10; done
ray job submit --no-wait --runtime-env="$RUNTIME_ENV" --address http://localhost:8265 \
    -- python3 -m verl.trainer.main_ppo "${SETTINGS[@]}" trainer.experiment_name="'two words'"
tail -f /cluster-absent/job.log
