"""Counting rows by what is wrong with them."""

from collections import Counter, defaultdict

EXAMPLES = 3


def count_of(rows: int) -> str:
    return f"{rows:,} {'row' if rows == 1 else 'rows'}"


class Tally:
    """How many rows share each remark, and where the first few are."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, remark: str, origin: str, number: int, value: str = "") -> None:
        self.counts[remark] += 1
        if self.counts[remark] <= EXAMPLES:
            self._examples[remark].append(f"{origin}{number}" + (f" {value[:40]!r}" if value else ""))

    def line(self, remark: str) -> str:
        count = self.counts[remark]
        return f"{count_of(count)}: {remark} ({', '.join(self._examples[remark])}{', ...' * (count > EXAMPLES)})"

    def lines(self) -> list[str]:
        return [self.line(remark) for remark in self.counts]
