"""What the doctor says about one thing."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "info", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    remedy: str | None = None  # every warning and error has one
