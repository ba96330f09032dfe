#!/usr/bin/env bash
# Prints the pins of `make setup`: the versions in the environment of the interpreter given, once they agree.
set -euo pipefail

"$1" -m pip check >&2
cat <<'HEADER'
# The versions that `make setup` installs. Upgrade a package in .venv, run the tests, then `make lock`.
megatron-core==0.16.1; python_version < "3.12"
megatron-core==0.18.0; python_version >= "3.12"
HEADER
"$1" -m pip list --format=freeze --exclude verlkit --exclude megatron-core --exclude pip | sed 's/+.*//'
