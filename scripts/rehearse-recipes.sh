#!/usr/bin/env bash
# Rehearses every recipe, or those in RECIPES, and publishes each log in place of the last, however long that was.
# Usage: rehearse-recipes.sh BIN VISION_BIN
set -euo pipefail
cd "$(dirname -- "$0")/.."

for folder in ${RECIPES:-recipes/*/recipe.toml}; do
    recipe=$(basename -- "${folder%/recipe.toml}")
    bin=$1 steps=3
    case $recipe in
    *-vl-* | qwen3.5-*) bin=$2 ;;
    *-cispo) steps=50 ;; # the demo
    esac
    run_dir=runs/rehearsals/$recipe
    rm -rf -- "$run_dir"
    DEVICE=cpu TOY=1 PYTHON=$bin/python RUN_DIR=$run_dir TOTAL_TRAINING_STEPS=$steps \
        bash scripts/loopback-only.sh bash "recipes/$recipe/run.sh"
    "$1/verlkit" publish "$run_dir" --recipe "$recipe" --replace
done
