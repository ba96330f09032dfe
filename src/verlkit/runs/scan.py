"""Searching for many patterns at once, at the speed of memory. Python then looks only at the places found."""

from collections.abc import Collection, Mapping

import hyperscan

Hit = tuple[int, int, int]  # start, index of the pattern, end


class Scanner:
    """Hyperscan reports every end of every match, overlapping ones included, and has no look-around or groups."""

    def __init__(
        self, patterns: Mapping[int, bytes], *, with_starts: bool = False, except_for: Collection[int] = ()
    ) -> None:
        """Hyperscan cannot give the starts of a large pattern: `except_for` names those."""
        flags = []
        for index in patterns:
            needs_start = with_starts and index not in except_for
            flags.append(hyperscan.HS_FLAG_MULTILINE | (hyperscan.HS_FLAG_SOM_LEFTMOST if needs_start else 0))
        self._database = hyperscan.Database()
        self._database.compile(expressions=list(patterns.values()), ids=list(patterns), flags=flags)

    def scan(self, block: bytes) -> list[Hit]:
        """Hits in the order of their ends. Starts are 0 unless they were asked for."""
        hits: list[Hit] = []
        add = hits.append
        self._database.scan(block, lambda index, start, end, _flags, _context: add((start, index, end)))
        return hits
