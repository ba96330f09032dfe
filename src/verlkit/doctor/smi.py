"""The device tables that `npu-smi info`, `efsmi` and `nvidia-smi` print."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass(frozen=True)
class Accelerator:
    id: int
    card: int
    name: str
    health: str | None  # None where the tool's table has no such column
    used_mib: int | None
    total_mib: int | None
    processes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inventory:
    driver: str | None
    devices: list[Accelerator]


def _rows(text: str) -> list[list[str]]:
    lines = (line.strip() for line in text.splitlines())
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("|")]


def _first(pattern: str, text: str) -> str | None:
    return match[1] if (match := re.search(pattern, text, re.IGNORECASE)) else None


def parse_npu_smi(text: str) -> Inventory:
    """A device takes two rows. On A3 two dies share a card id, and the second row adds the physical id."""
    table, _, process_table = text.partition("Process id")
    processes: dict[tuple[int, int], list[str]] = {}
    for row in _rows(process_table):
        if len(row) >= 3 and (place := re.fullmatch(r"(\d+)\s+(\d+)", row[0])):
            processes.setdefault((int(place[1]), int(place[2])), []).append(f"{row[2]} (pid {row[1]})")
    rows, devices = _rows(table), []
    for first, second in pairwise([*rows, [""]]):
        if len(first) < 3 or not (card := re.fullmatch(r"(\d+)\s+(\S*[A-Za-z].*|\d{3}\S*)", first[0])):
            continue
        if re.match(r"[0-9A-Fa-f]{4}:", first[1]):  # a bus id, so this is a second row
            continue
        chip, *physical = [int(word) for word in second[0].split() if word.isdecimal()] or [0]
        pairs = re.findall(r"(\d+)\s*/\s*(\d+)", second[-1])
        used, total = map(int, pairs[-1]) if pairs else (None, None)  # HBM is the last pair
        card_id = int(card[1])
        running = processes.get((card_id, chip), [])
        devices.append(Accelerator((physical or [card_id])[0], card_id, card[2], first[1], used, total, running))
    return Inventory(_first(r"Version:\s*([^\s|]+)", text), devices)


def parse_efsmi(text: str) -> Inventory:
    """A device takes two rows: index and name, then temperature, power and memory."""
    rows, devices = _rows(text), []
    for first, second in pairwise(rows):
        card = re.fullmatch(r"(\d+)\s+([A-Za-z].*)", first[0])
        memory = re.search(r"(?:(\d+)\s*(?:MiB)?\s*/\s*)?(\d+)\s*MiB", " | ".join(second))
        if card and memory and re.search(r"[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d", " ".join(first)):
            used = int(memory[1]) if memory[1] else None
            devices.append(Accelerator(int(card[1]), int(card[1]), card[2], None, used, int(memory[2])))
    return Inventory(_first(r"Driver Ver\w*\s*:\s*([^\s|]+)", text), devices)


def parse_nvidia_smi(text: str) -> Inventory:
    rows = re.findall(r"^(\d+), (.+), (?:(\d+) MiB|\S+), (?:(\d+) MiB|\S+), (\S+)$", text, re.MULTILINE)
    devices = [
        Accelerator(int(index), int(index), name, None, int(used) if used else None, int(total) if total else None)
        for index, name, used, total, _ in rows
    ]
    return Inventory(rows[0][-1] if rows else None, devices)


# torch's device type -> the vendor's tool and its parser.
SMI: dict[str, tuple[str, Callable[[str], Inventory]]] = {
    "npu": ("npu-smi", parse_npu_smi),
    "gcu": ("efsmi", parse_efsmi),
    "cuda": ("nvidia-smi", parse_nvidia_smi),
}
