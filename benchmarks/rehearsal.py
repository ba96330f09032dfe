"""Start-up and a step of a CPU run, beside the plain prototype that is kept in ../shared, where that is present."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROTOTYPE = ROOT.parent / "shared" / "cpu-prototype" / "run.sh"
STEPS = 10


def time_steps(command: list[object], **variables: object) -> tuple[float, float]:
    """Seconds to the first step's line, and the median of the steps after it."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    start, first, steps = time.perf_counter(), 0.0, []
    words = [str(word) for word in command]
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        for line in run.stdout:
            if step := re.search(r"step:\d+ - .*timing_s/step:([\d.]+)", line):
                first = first or time.perf_counter() - start
                steps.append(float(step[1]))
    if run.returncode or len(steps) != STEPS:
        sys.exit(f"{words} failed after {len(steps)} steps")
    return first, statistics.median(steps[1:])


def main() -> None:
    # The prototype's work: Megatron TP2, 16 prompts x 8 answers of 4 tokens, two updates, no reference model.
    same_work = {"TRAIN_BATCH_SIZE": 16, "MINI_BATCH_SIZE": 8, "ROLLOUT_N": 8, "TOTAL_TRAINING_STEPS": STEPS}
    launcher = [ROOT / "recipes/qwen2.5-0.5b-cispo/run.sh", "actor_rollout_ref.actor.use_kl_loss=False"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["bash", ROOT / "scripts/loopback-only.sh", "bash", *launcher]
        ours = time_steps(command, DEVICE="cpu", TOY=1, PYTHON=sys.executable, RUN_DIR=f"{folder}/run", **same_work)
        print(f"rehearsal: {ours[0]:.1f} s to the first step, {ours[1]:.1f} s a step", flush=True)
        if not PROTOTYPE.exists() or os.geteuid():
            print("prototype: skipped, since it needs ../shared/cpu-prototype and root")
            return
        clip = ["actor_rollout_ref.actor.clip_ratio_low=10", "actor_rollout_ref.actor.clip_ratio_high=0.2"]
        settings = {"STEPS": STEPS, "LOSS": "cispo", "STRATEGY": "megatron", "RANKS": 2, "PY": sys.executable}
        theirs = time_steps(["bash", PROTOTYPE, *clip], WORK=folder, VERL_USE_EXTERNAL_PLUGINS="none", **settings)
    print(
        f"prototype: {theirs[0]:.1f} s to the first step, {theirs[1]:.1f} s a step | "
        f"{theirs[0] / ours[0]:.1f}x and {theirs[1] / ours[1]:.1f}x (target: 2x on both)"
    )


if __name__ == "__main__":
    main()
