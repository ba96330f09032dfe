"""The layout search for Qwen3-235B, beside the time that verl takes to print one config."""

import sys

from benchmarks.timing import measure, show

if __name__ == "__main__":
    search = [sys.executable, "-m", "verlkit", "plan", "--model", "Qwen3-235B-A22B", "--devices"]
    measure([*search, 64], runs=1)  # fills the cache of verl's config tree
    theirs = measure([sys.executable, "-m", "verl.trainer.main_ppo", "--cfg", "job"])
    for devices in (64, 1024):
        show(f"plan, 235B on {devices} devices", measure([*search, devices]), "main_ppo --cfg job", theirs, "5x")
