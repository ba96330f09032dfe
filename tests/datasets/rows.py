"""Making and reading small data files."""


def write(path, rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def read(path):
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).read().to_pylist()


def pairs(path):
    return [(row["extra_info"]["question"], row["reward_model"]["ground_truth"]) for row in read(path)]


def verl_row(question="How many? ####", truth="18", source="openai/gsm8k", **columns):
    return {
        "data_source": source,
        "prompt": [{"role": "user", "content": question}],
        "reward_model": {"style": "rule", "ground_truth": truth},
    } | columns


def verl_rows(count, **fields):
    return [verl_row(f"Question {number}? ####", **fields) for number in range(count)]
