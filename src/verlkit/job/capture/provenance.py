"""Which scratch files hold other text than they will on the cluster, because a stand-in had a part in writing them."""

import os
from collections import defaultdict


class Provenance:
    """Follows text between files, pipes and processes, which are named as /proc names them."""

    def __init__(self) -> None:
        self._doubts: dict[str, str] = {}
        self._sources: dict[str, list[str]] = defaultdict(list)

    def note_doubt(self, holder: str, reason: str) -> None:
        if holder != os.devnull:
            self._doubts.setdefault(holder, reason)

    def note_flow(self, source: str, destination: str) -> None:
        if destination == os.devnull:
            return
        is_file = source.startswith("/")
        if not is_file:
            # The programs of a pipeline start in any order, so what feeds a pipe or a process is looked up later.
            self._sources[destination].append(source)
            return
        doubt = self.doubt_about(source)
        if doubt:
            self.note_doubt(destination, doubt)

    def forget(self, file: str) -> None:
        """The file is written anew."""
        self._doubts.pop(file, None)
        self._sources.pop(file, None)

    def doubt_about(self, holder: str) -> str | None:
        pending = [holder]
        seen = {holder}
        while pending:
            holder = pending.pop()
            if holder in self._doubts:
                return self._doubts[holder]
            for source in self._sources.get(holder, ()):
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
        return None
