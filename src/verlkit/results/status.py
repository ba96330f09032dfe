"""How far each recipe is proven, from the records in its logs/ folder. Light enough for `verlkit list`."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from verlkit.catalogue import Recipe, all_recipes
from verlkit.errors import VerlkitError

# "checked" needs no record: tests/deep/test_libraries.py holds every recipe to `check --deep`.
Status = Literal["checked", "rehearsed", "measured"]

RECORD_FORMAT = 1
RECORD_NAME = "summary.json"
RECIPE_COLUMNS = ("Recipe", "Model", "Algorithm", "Engine", "Hardware", "Status")


@dataclass(frozen=True)
class Record:
    """One published run: what its summary.json says of it, besides the figures."""

    folder: Path
    status: Status
    device: str
    devices: int | None
    date: str | None


def published(recipe: Recipe) -> list[Record]:
    return [_read_record(path) for path in sorted(recipe.logs.glob(f"[!.]*/{RECORD_NAME}"))]


def recipe_status(recipe: Recipe) -> Status:
    """A run on other accelerators than the recipe names, or on fewer, does not make it measured."""
    records = published(recipe)
    if any(record.status == "measured" and _is_own_hardware(record, recipe) for record in records):
        return "measured"
    return "rehearsed" if any(record.status == "rehearsed" for record in records) else "checked"


def recipe_rows() -> list[tuple[str, str, str, str, str, Status]]:
    """A row of RECIPE_COLUMNS for each recipe."""
    return [
        (recipe.name, recipe.model, recipe.algorithm, recipe.engine, recipe.hardware, recipe_status(recipe))
        for recipe in all_recipes()
    ]


def _is_own_hardware(record: Record, recipe: Recipe) -> bool:
    from verlkit.specs.devices import find_device

    enough = (record.devices or 0) >= recipe.nodes * recipe.devices_per_node
    return enough and record.device == find_device(recipe.device).kind


def _read_record(path: Path) -> Record:
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if stored["format"] != RECORD_FORMAT:
            raise VerlkitError(
                f"{path} has format {stored['format']!r} and this verlkit reads {RECORD_FORMAT}: upgrade verlkit"
            )
        return Record(path.parent, *(stored[field.name] for field in fields(Record)[1:]))
    except (ValueError, KeyError, TypeError) as error:
        raise VerlkitError(f"{path} is damaged ({error!r}): publish the run again") from error
