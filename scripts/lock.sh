#!/usr/bin/env bash
# Prints the pins of `make setup`: what a fresh environment resolves to today, with torch and Megatron held.
set -euo pipefail

environment=$(mktemp -d)
trap 'rm -rf -- "$environment"' EXIT
"$1" -m venv "$environment"
"$environment/bin/python" -m pip install --quiet torch==2.13.0 '.[cpu,plot,dev]' >&2
cat <<'HEADER'
# The versions that `make setup` installs. Written by `make lock`.
megatron-core==0.16.1; python_version < "3.12"
megatron-core==0.18.0; python_version >= "3.12"
HEADER
"$environment/bin/python" -m pip list --format=freeze --exclude verlkit --exclude megatron-core --exclude pip | sed 's/+.*//'
