#!/usr/bin/env bash
# Turn problems.csv into $DATA_ROOT/own-data/{train,test}.parquet, and inspect the result.
set -euo pipefail

out=${DATA_ROOT:-$HOME/data}/own-data

verlkit data table "$(dirname "${BASH_SOURCE[0]}")/problems.csv" \
    --prompt-column question --answer-column answer --scorer math --test-size 0.2 --local_save_dir "$out"
verlkit data inspect "$out"
