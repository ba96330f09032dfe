"""A CPU without BF16 instructions multiplies BF16 matrices up to 40 times slower than FP32 ones."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_HALF = (torch.bfloat16, torch.float16)


def _through_fp32(multiply: Callable[..., Any]) -> Callable[..., Any]:
    """As an accelerator does: half-precision inputs, FP32 sums, and one rounding at the end."""

    def multiply_widened(first: Any, *rest: Any, **options: Any) -> Any:
        if first.dtype not in _HALF or options:
            return multiply(first, *rest, **options)
        with torch.autocast("cpu", enabled=False):
            return multiply(first.float(), *(None if other is None else other.float() for other in rest)).to(
                first.dtype
            )

    return multiply_widened


@cache
def multiply_in_fp32() -> None:
    for owner, name in ((torch, "matmul"), (torch.Tensor, "matmul"), (torch.nn.functional, "linear")):
        setattr(owner, name, _through_fp32(getattr(owner, name)))
