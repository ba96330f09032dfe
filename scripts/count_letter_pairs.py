"""Write src/verlkit/credentials/letter_pairs.txt from the names in installed packages, without importing them.

python scripts/count_letter_pairs.py verl torch transformers ray > src/verlkit/credentials/letter_pairs.txt
"""

import math
import re
import sys
from collections import Counter
from importlib.metadata import distribution

from verlkit.credentials.randomness import SYMBOLS, symbol_pairs

NAME = re.compile(rb"(?<![\w+/=-])[A-Za-z][\w/-]{3,59}(?![\w+/=-])")
CHECKSUM = re.compile(rb"[0-9a-fA-F]{8}")
MAX_BITS = 12  # so that one odd pair, as in an acronym, does not make a name random


def names_in(package: str) -> set[bytes]:
    names = set()
    for file in distribution(package).files or ():
        if file.suffix in (".py", ".h"):
            names.update(NAME.findall(file.read_binary()))
    return {name for name in names if not CHECKSUM.search(name)}


def main(packages: list[str]) -> None:
    counts: Counter[tuple[int, int]] = Counter()
    for name in set().union(*map(names_in, packages)):
        counts.update(symbol_pairs(name))

    sources = ", ".join(f"{package} {distribution(package).version}" for package in packages)
    print(f"# Written by scripts/count_letter_pairs.py from {sources}.")
    print("# The bits, in hexadecimal, that a column's symbol costs after a row's.")
    print(f"# {SYMBOLS}")
    for before, symbol in enumerate(SYMBOLS):
        row = [counts[before, after] + 1 for after in range(len(SYMBOLS))]
        bits = [min(MAX_BITS, round(math.log2(sum(row) / count))) for count in row]
        print(symbol, "".join(f"{cost:x}" for cost in bits))


if __name__ == "__main__":
    main(sys.argv[1:])
