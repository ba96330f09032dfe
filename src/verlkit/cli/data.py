"""`verlkit data`."""

from pathlib import Path

import click

from verlkit.datasets.public import PUBLIC_SETS
from verlkit.errors import require_extra


@click.group("data")
def command() -> None:
    """Prepare or inspect training data."""


@command.command("gsm8k")
@click.option("--local_save_dir", type=Path, default="~/data/gsm8k")
@click.option("--local_dataset_path", type=Path)
@click.option("--instruction")
def gsm8k(local_save_dir: Path, local_dataset_path: Path | None, instruction: str | None) -> None:
    """Prepare GSM8K."""
    require_extra("data", "pyarrow", "datasets")
    from verlkit.datasets.prepare import prepare_public

    prepared = prepare_public(PUBLIC_SETS["gsm8k"], local_save_dir.expanduser(), local_dataset_path, instruction)
    for path, rows in prepared.rows.items():
        click.echo(f"wrote {path}: {rows:,} rows")
