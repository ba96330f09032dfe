#!/usr/bin/env bash
# A stand-in for an interpreter with an NPU. It is the real Python, but in place of verl's trainer it runs the shell
# code in STAND_IN_TRAINER, which may call `save STEP`.
if [[ $* != "-m verl.trainer.main_ppo"* ]]; then
    exec "${REAL_PYTHON:?}" "$@"
fi
checkpoints=${RUN_DIR:?}/checkpoints
printf '%s\n' "${@:3}" >"$RUN_DIR/received.txt"

save() {
    mkdir -p "$checkpoints/global_step_$1/actor"
    echo weights >"$checkpoints/global_step_$1/actor/shard"
    echo rows >"$checkpoints/global_step_$1/data.pt"
    printf '%s' "$1" >"$checkpoints/latest_checkpointed_iteration.txt"
}

eval "${STAND_IN_TRAINER:-}"
