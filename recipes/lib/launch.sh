# shellcheck shell=bash
# Launch mechanics. A recipe sets its knobs, sources this file, builds its arguments and calls `launch`.

# The knobs have been traced. What follows may hold secrets: Ray's token, and the caller's own overrides.
{ set +x; } 2>/dev/null

if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "verlkit: error: a launcher needs Bash 4.4 or later, and this is $BASH_VERSION." >&2
    exit 2
fi

lib_dir=$(dirname -- "${BASH_SOURCE[0]}")
recipe_name=$(basename -- "$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)")
source "$lib_dir/messages.sh"
source "$lib_dir/arguments.sh"
source "$lib_dir/inputs.sh"
source "$lib_dir/processes.sh"
source "$lib_dir/checkpoints.sh"
source "$lib_dir/rehearsal.sh"
source "$lib_dir/cluster.sh"
source "$lib_dir/attempt.sh"
source "$lib_dir/enflame.sh"
cluster_py=$(<"$lib_dir/cluster.py")

PYTHON=${PYTHON:-python3}
MAX_RESTARTS=${MAX_RESTARTS:-0}
STALL_SECONDS=${STALL_SECONDS:-3600}
JOIN_SECONDS=${JOIN_SECONDS:-900}
RAY_PORT=${RAY_PORT:-6766}
caller_argument_count=$#

take_cluster_from_slurm
check_knobs
choose_platform
RUN_DIR=$(absolute "${RUN_DIR:-runs/$recipe_name$(is_rehearsal && echo -cpu)}")

launch() {
    arguments=("${worker_arguments[@]}" "$@")
    if [[ -n ${VERLKIT_CAPTURE:-} ]]; then # `verlkit check` is watching, and wants only the call
        "$PYTHON" -m verl.trainer.main_ppo "${arguments[@]}"
        return
    fi
    if is_on "${DRY_RUN:-0}"; then
        if is_rehearsal; then shrink_arguments; fi
        printf '%s\n' "${arguments[@]}"
        return
    fi

    check_inputs
    describe_experiment
    trainer=("$PYTHON" -m verl.trainer.main_ppo)
    ray=("$PYTHON" - run-ray)
    if is_rehearsal; then prepare_rehearsal; else preflight --preflight; fi
    find_role

    trap finish EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
    if [[ $role == worker ]]; then serve_as_worker; else train; fi
}

preflight() {
    is_on "${PREFLIGHT:-1}" || return 0
    if ! has_verlkit; then
        say "preflight skipped: verlkit is not installed for $PYTHON"
        return
    fi
    local target=() folder
    folder=$(dirname -- "$0")
    if [[ $PLATFORM != "${DEVICES%% *}" || ! -f $folder/recipe.toml ]]; then
        case $PLATFORM in
        cuda) target=(--device H100 --stack cuda-0.9.1) ;;
        gcu) target=(--device S60 --stack enflame-0.9.1) ;;
        esac
    else
        target=(--recipe "$folder")
    fi
    "$PYTHON" -m verlkit check "$@" "${target[@]}" -- "${arguments[@]}" >&2 ||
        die "preflight failed, so nothing was started. Mend the above, or skip preflight with PREFLIGHT=0." $?
}

train() {
    local restarts=0
    lock_run_dir
    check_checkpoint_owner
    while true; do
        attempt
        if ((attempt_status == 0)) || ! restart_can_help || ((restarts >= MAX_RESTARTS)); then break; fi
        say "restart $((++restarts)) of $MAX_RESTARTS"
        # A run that began elsewhere goes on from its own checkpoints once it has one.
        if (($(newest_whole_step) > start_step)); then arguments+=(trainer.resume_mode=auto); fi
    done
    exit "$attempt_status"
}

finish() {
    local status=$?
    trap '' HUP INT TERM
    end_attempt "$status"
    tell_workers "$status"
    end_all_sessions
}
