"""`data_preprocess/` beside a plain `datasets` script, on a file of DAPO-Math-17k's size, and on tables."""

import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import measure, show

ROOT = Path(__file__).parents[1]
WORDS = [f"word{number}" for number in range(2000)]

PLAIN_SCRIPT = """
import sys
import datasets

source, out = sys.argv[1:]
files = {split: f"{source}/{split}.jsonl" for split in ("train", "test")}
for split, rows in datasets.load_dataset("json", data_files=files, cache_dir=f"{out}/cache").items():
    def convert(row, index):
        return {
            "data_source": "openai/gsm8k",
            "prompt": [{"role": "user", "content": row["question"] + " Answer after ####."}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": row["answer"].split("#### ")[-1].replace(",", "")},
            "extra_info": {"split": split, "index": index, **row},
        }
    rows.map(convert, with_indices=True, remove_columns=rows.column_names).to_parquet(f"{out}/{split}.parquet")
"""


def _text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def _gsm8k(scratch: Path) -> Path:
    """The real files where they lie beside the repository, else made-up ones of the same size."""
    if (real := ROOT.parent / "shared" / "data" / "gsm8k").is_dir():
        return real
    rng = random.Random(0)
    for split, rows in (("train", 7473), ("test", 1319)):
        records = ({"question": _text(rng, 27), "answer": f"{_text(rng, 32)}\n#### {row}"} for row in range(rows))
        (scratch / f"{split}.jsonl").write_text("\n".join(map(json.dumps, records)))
    return scratch


def write_dapo_shaped(path: str) -> None:
    """17,917 problems 100 times over, in row groups as large as pyarrow makes them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = random.Random(0)
    rows = [
        {
            "data_source": "math_dapo",
            "prompt": [{"content": f"End with Answer: and a number.\n\n{_text(rng, 55)}", "role": "user"}],
            "ability": "MATH",
            "reward_model": {"ground_truth": str(rng.randrange(5000)), "style": "rule"},
            "extra_info": {"index": f"{rng.getrandbits(128):x}"},
        }
        for _ in range(17_917)
    ]
    pq.write_table(pa.concat_tables([pa.Table.from_pylist(rows)] * 100), path)


def write_tables(folder: str, rows: int) -> None:
    """The same problems, with two other columns, in each format."""
    import openpyxl

    rng = random.Random(0)
    header = ["id", "question", "answer", "topic"]
    table = [[row, _text(rng, 27), rng.randrange(5000), _text(rng, 1)] for row in range(rows)]
    with Path(folder, "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *table])
    with Path(folder, "table.jsonl").open("w") as file:
        for row in table:
            print(json.dumps(dict(zip(header, row, strict=True))), file=file)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [header, *table]:
        sheet.append(row)
    book.save(Path(folder, "table.xlsx"))


def time_tables(scratch: Path) -> None:
    options = ["--prompt-column", "question", "--answer-column", "answer", "--scorer", "math", "--overwrite"]
    for rows in (20_000, 200_000):
        write = f"from benchmarks.data import write_tables; write_tables({str(scratch)!r}, {rows})"
        subprocess.run([sys.executable, "-c", write], cwd=ROOT, check=True)
        for name in ("table.csv", "table.jsonl", "table.xlsx"):
            command = [sys.executable, "-m", "verlkit", "data", "table", scratch / name, *options]
            timing = measure([*command, "-o", scratch / "table"])
            print(f"prepare {name}, {rows:,} rows: {timing.seconds:.2f} s, {timing.peak_mib:.0f} MiB", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch, out = Path(folder), Path(folder) / "out"

        def clear() -> None:
            shutil.rmtree(out, ignore_errors=True)

        def script(name: str, source: Path) -> list[object]:
            return [sys.executable, ROOT / "data_preprocess" / name, "--local_dataset_path", source, "-o", out]

        source = _gsm8k(scratch)
        ours = measure(script("gsm8k.py", source), before=clear)
        plain = measure(["env", "HF_HUB_OFFLINE=1", sys.executable, "-c", PLAIN_SCRIPT, source, out], before=clear)
        show("prepare GSM8K", ours, "plain datasets script", plain, "2x")

        # In a process of its own: a child's peak memory starts at its parent's.
        dapo = scratch / "dapo.parquet"
        write = f"from benchmarks.data import write_dapo_shaped; write_dapo_shaped({str(dapo)!r})"
        subprocess.run([sys.executable, "-c", write], cwd=ROOT, check=True)
        large = measure(script("dapo_math_17k.py", dapo), runs=1, before=clear)
        print(f"prepare 1,791,700 DAPO-shaped rows: {large.seconds:.2f} s, {large.peak_mib:.0f} MiB (target: 1024 MiB)")

        time_tables(scratch)


if __name__ == "__main__":
    main()
