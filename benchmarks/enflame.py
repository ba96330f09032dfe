"""What the Enflame plugin costs on other hardware, beside the import of verl that loads it."""

import sys

from benchmarks.timing import measure, show

if __name__ == "__main__":
    plugin = measure([sys.executable, "-c", "import verlkit.platforms.enflame"])
    verl = measure(["env", "VERL_USE_EXTERNAL_PLUGINS=none", sys.executable, "-c", "import verl"])
    show("Python's start and the inert Enflame plugin", plugin, "import verl", verl, "50x")
