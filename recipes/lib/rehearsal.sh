# shellcheck shell=bash
# DEVICE=cpu: the same launch, shrunk by verlkit and trained on its CPU platform.

rehearsal_notes=()

is_rehearsal() {
    [[ $DEVICE == cpu ]]
}

shrink_arguments() {
    local answer nodes=1
    has_verlkit || die "DEVICE=cpu needs verlkit, which $PYTHON lacks. In a clone of verlkit run 'make setup', then \
set PYTHON to its .venv/bin/python." 2
    if [[ -n ${MASTER_ADDR:-} ]]; then nodes=${NNODES:-1}; fi
    mapfile -d '' -t answer < <("$PYTHON" -m verlkit.cli.on_cpu shrink --run-dir "$RUN_DIR" --nodes "$nodes" \
        --chosen "$caller_argument_count" "$@" -- "${arguments[@]}")
    wait $! || exit
    run_kind="a rehearsal of ${answer[0]}" materials=${answer[1]}
    mapfile -t rehearsal_notes <<<"${answer[2]}"
    full_size_arguments=("${arguments[@]}") arguments=("${answer[@]:3}")
}

# Not held against it: few rows or steps, which are usual here, and the memory of a device that it may never run on.
check_at_full_size() {
    local arguments=("${full_size_arguments[@]}")
    preflight --ignore={data-rows,learning-rate,training-memory,rollout-memory,tight-memory} 2>&1 |
        sed '/^arguments: \(skipped\|no errors\)/d' >&2
}

prepare_rehearsal() {
    shrink_arguments --to-train
    # A small real model is trained for its own sake, in whatever layout suits it here.
    if [[ $run_kind == *miniature* ]]; then check_at_full_size; fi
    trainer=("$PYTHON" -m verlkit.cli.on_cpu train --materials "$materials" --)
    ray=("$PYTHON" -m verlkit.cli.on_cpu ray --)
}

# verl prints its whole config, and some hundred figures a step. They stay in the log; the terminal gets the gist.
show_gist() {
    local number='([-0-9.a-z+]+)'
    sed -unE -e 's/\x1b\[[0-9;]*m//g' -e '/^verlkit/p' -e 's/^\(.*(verlkit: )/\1/p' \
        -e '/step:[0-9]+ - /!d' -e 's/np\.float[0-9]+\(//g' -e 's/(\.[0-9]{3})[0-9]+/\1/g' \
        -e "s|.*(step:[0-9]+ - ).*(critic/rewards/mean:)$number.*( - timing_s/step:)$number.*|\1\2\3\4\5|p"
}

# verl carries on when a rollout or a reward fails for some prompts. A rehearsal is there to show that.
rehearsal_lost_rollouts() {
    is_rehearsal && grep -q 'Error in _run_prompt' "$attempt_log"
}
