"""report and sanitize, against `import verl`, grep and sed. Most logs are made up, in the shape of verl's."""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import measure, show

VERLKIT = (sys.executable, "-m", "verlkit")
SED = ("sed", "-E", r"s/([0-9]{1,3}\.){3}[0-9]{1,3}/IP/g")
LARGE_BYTES = 10**9
RECIPES = Path(__file__).parents[1] / "recipes"

BAR = "Loading checkpoint shards: {percent:3}%|███████▌  | 3/4 [00:10<00:03,  {rate:.2f}s/it]\n"
ENGINE = "{ray}INFO {time} [loggers.py:123] Engine 000: Avg generation throughput: {rate:.1f} tokens/s\n"
CONFIG = "{ray}                        'log_prob_micro_batch_size_per_gpu': {percent},\n"
SAMPLE = "{ray}[response] She sells {percent} eggs a day, so the answer is the sum of the two amounts above.\n"
SAVED = (
    "{ray}INFO:2025-06-18 {time}:[Rank {rank}] Saved model to /mnt/team/ckpt/global_step_{percent}/actor/{rank}.pt\n"
)
WARNING = "{ray}/home/alice/env/lib/python3.11/site-packages/torch/utils/checkpoint.py:{percent}: UserWarning: old\n"
NOISE = [BAR] * 5 + [ENGINE] * 5 + [CONFIG] * 4 + [SAMPLE] * 4 + [SAVED, WARNING]


def noise(lines: int, nodes: int) -> str:
    """Ray names the address of a process unless it is on the driver's node."""
    rng = random.Random(0)

    def line() -> str:
        node = rng.randrange(nodes)
        ray = f"\x1b[36m(WorkerDict pid={rng.randrange(10**6)}{f', ip=10.8.0.{node}' if node else ''})\x1b[0m "
        time = ":".join(f"{rng.randrange(60):02}" for _ in range(3))
        numbers = {"percent": rng.randrange(100), "rate": rng.random() * 99, "rank": rng.randrange(8)}
        return rng.choice(NOISE).format(ray=ray, time=time, **numbers)

    return "".join(line() for _ in range(lines))


def write_log(path: Path, steps: int, between_steps: str) -> Path:
    keys = [f"actor/metric_{number}/mean" for number in range(60)]
    keys += ["critic/rewards/mean", "timing_s/gen", "timing_s/step", "perf/total_num_tokens", "perf/throughput"]
    with path.open("w", encoding="utf-8") as file:
        for step in range(1, steps + 1):
            file.write(between_steps)
            file.write(f"step:{step} - " + " - ".join(f"{key}:{step / 7}" for key in keys) + "\n")
    return path


def main() -> None:
    with TemporaryDirectory() as name:
        log, out = Path(name, "run.log"), Path(name, "out.log")
        write_log(log, 200, noise(10, nodes=1))
        import_verl = measure([sys.executable, "-c", "import verl"])
        show("report, 200 steps", measure([*VERLKIT, "report", log]), "import verl", import_verl, "10x")

        def remove_output() -> None:
            out.unlink(missing_ok=True)

        for case, nodes in (("1 GB, one node", 1), ("1 GB, 8 nodes", 8)):
            text = noise(8000, nodes)
            write_log(log, LARGE_BYTES // len(text.encode()), text)
            grep = measure(["grep", "-c", "step:", log])
            show(f"report, {case}", measure([*VERLKIT, "report", log]), "grep -c", grep, "0.33x, 150 MiB")
            ours = measure([*VERLKIT, "sanitize", log, "-o", out], runs=1, before=remove_output)
            sed = measure(["sh", "-c", '"$@" > "$0"', out, *SED, log], runs=1, before=remove_output)
            show(f"sanitize, {case}", ours, "sed", sed, "1x, 150 MiB")

        # Real logs have many more class names, IDs and settings, each of which might be a key.
        rehearsals = b"".join(path.read_bytes() for path in sorted(RECIPES.glob("*/logs/cpu/*.log")))
        with log.open("wb") as file:
            for _ in range(LARGE_BYTES // len(rehearsals)):
                file.write(rehearsals)
        ours = measure([*VERLKIT, "sanitize", log, "-o", out], runs=1, before=remove_output)
        sed = measure(["sh", "-c", '"$@" > "$0"', out, *SED, log], runs=1, before=remove_output)
        show("sanitize, 1 GB of rehearsal logs", ours, "sed", sed, "1x, 150 MiB")


if __name__ == "__main__":
    main()
