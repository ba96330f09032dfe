"""Curves drawn with characters."""

from collections.abc import Sequence

from verlkit.runs.run import Curve

_WIDTH, _HEIGHT = 64, 10
SYMBOLS = "*o"
OVERLAP = "#"


def draw(curves: Sequence[Curve]) -> list[str]:
    """One or two finite curves on shared axes; each column is the mean of the steps that fall in it."""
    steps = [step for curve in curves for step in curve]
    if len(set(steps)) < 2:
        return []
    first, last = min(steps), max(steps)
    width = min(_WIDTH, last - first + 1)
    columns = [_column_means(curve, first, (last - first + 1) / width) for curve in curves]
    values = [value for means in columns for value in means.values()]
    low, high = min(values), max(values)
    height = _HEIGHT if high > low else 1
    grid = [[" "] * width for _ in range(height)]
    for symbol, means in zip(SYMBOLS, columns, strict=False):
        for column, value in means.items():
            row = grid[round((high - value) / (high - low or 1) * (height - 1))]
            row[column] = symbol if row[column] == " " else OVERLAP
    labels = {0: f"{high:.3f}", height - 1: f"{low:.3f}"}
    margin = max(map(len, labels.values()))
    return [
        *(f"{labels.get(index, ''):>{margin}} |{''.join(row)}".rstrip() for index, row in enumerate(grid)),
        f"{'':{margin}} +{'-' * width}",
        f"{'step':>{margin}}  {first} {last:>{max(width - len(str(first)) - 1, 1)}}",
    ]


def _column_means(curve: Curve, first: int, steps_per_column: float) -> dict[int, float]:
    groups: dict[int, list[float]] = {}
    for step, value in curve.items():
        groups.setdefault(int((step - first) / steps_per_column), []).append(value)
    return {column: sum(values) / len(values) for column, values in groups.items()}
