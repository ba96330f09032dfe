# shellcheck shell=bash
# One start of the trainer: its log, the record of what was launched, and its exit status.

attempt_status=0
last_log=
log_follower=
trainer_session=

open_log() {
    local stamp
    until stamp=$(date -u +%Y%m%dT%H%M%SZ) && [[ ! -e $RUN_DIR/logs/$stamp.log ]]; do sleep 0.2; done
    launch_record=$RUN_DIR/launches/$stamp attempt_log=$RUN_DIR/logs/$stamp.log
    mkdir -p -- "$launch_record" "$RUN_DIR/logs"
    local steps show=cat devices=$((node_count * devices_per_node))
    steps=$(setting trainer.total_training_steps)
    [[ $steps != null ]] || steps=
    echo "verlkit launch: format=1 recipe=${recipe_name// /_} device=$DEVICE devices=$devices${steps:+ steps=$steps}" >"$attempt_log"
    # The trainer writes to the file itself, so a closed terminal or pipe can neither block it nor cost a line.
    if is_rehearsal; then show=show_gist; fi
    follow_log "$show"
    say "log: $attempt_log"
}

# `tail` ends, after a last read, when the process that it watches does.
follow_log() {
    start_session sleep infinity </dev/null
    log_keeper=$started
    (
        trap '' HUP INT TERM
        tail -n +1 -f -s 0.2 --pid "$log_keeper" -- "$attempt_log" | "$1"
    ) &
    log_follower=$!
}

record_launch() {
    cp -- "$0" "$launch_record/run.sh"
    (umask 077 && printf '%s\n' "${arguments[@]}" >"$launch_record/arguments.txt") # overrides may hold keys
    "$PYTHON" -c '
import importlib.metadata, platform, re
print("python", platform.python_version())
for package in sorted((d.name or "", d.version) for d in importlib.metadata.distributions()):
    if re.match("verl|torch|vllm|megatron|mbridge|mindspeed|ray$|transfer|transformer|triton|tensordict", package[0].lower()):
        print(*package)' >"$launch_record/versions.txt" </dev/null || true
}

# Waits for the trainer; meanwhile applies retention, and reports a run that has stopped making steps.
watch_trainer() {
    local keep=$1 pruned_at='' last_step=0 step progress_at=$SECONDS looked_at=$SECONDS
    while is_running "$trainer_session"; do
        { sleep 0.25; } 2>/dev/null # or bash reports a killed trainer by its command line
        if node_is_lost; then signal_session "$trainer_session" 0 2>/dev/null; fi
        ((SECONDS - looked_at >= (STALL_SECONDS < 100 ? 1 : 10))) || continue
        looked_at=$SECONDS
        if [[ $(tracked_step) != "$pruned_at" ]]; then
            pruned_at=$(tracked_step)
            prune_checkpoints "$keep"
        fi
        step=$(tail -n 2000 -- "$attempt_log" | { grep -aoE 'step:[0-9]+ - ' || true; } | tail -n 1)
        if [[ -n $step && $step != "$last_step" ]]; then
            last_step=$step progress_at=$SECONDS
        elif ((SECONDS - progress_at >= STALL_SECONDS)); then
            say "warning: no progress for $STALL_SECONDS s (STALL_SECONDS): no step has finished, and the run may be hung"
            progress_at=$SECONDS
        fi
    done
}

run_trainer() {
    local keep extra
    keep=$(setting trainer.max_actor_ckpt_to_keep)
    extra=("hydra.run.dir=$(hydra_path "$launch_record")" hydra.output_subdir=null)
    if [[ $role == alone ]]; then extra+=(++ray_kwargs.ray_init.address=local); fi # or verl joins any Ray that runs here
    # Told to keep one, verl removes the old checkpoint before the new one is whole. The launcher keeps one instead.
    if [[ $keep == 1 ]]; then extra+=(trainer.max_actor_ckpt_to_keep=2); fi
    if [[ $(setting trainer.max_critic_ckpt_to_keep) == 1 ]]; then extra+=(trainer.max_critic_ckpt_to_keep=2); fi
    # Hydra takes its overrides in one piece, so these go ahead of a flag such as --cfg that follows them.
    local end=1
    while ((end < ${#arguments[@]})) && [[ ${arguments[end]} != -* || ${arguments[end - 1]} != [!-]*=* ]]; do ((++end)); done
    PYTHONUNBUFFERED=1 start_session "${trainer[@]}" "${arguments[@]:0:end}" "${extra[@]}" "${arguments[@]:end}" \
        </dev/null >>"$attempt_log" 2>&1
    trainer_session=$started
    watch_trainer "$keep"
    wait "$trainer_session" 2>/dev/null || attempt_status=$?
    prune_checkpoints "$keep"
    if ((attempt_status == 0)) && rehearsal_lost_rollouts; then attempt_status=1; fi
}

# Leaves its result in `attempt_status`.
attempt() {
    local note
    attempt_status=0
    choose_starting_step
    if is_finished "$start_step"; then return; fi
    open_log
    record_launch
    for note in "${rehearsal_notes[@]}" "$resume_note"; do say "$note"; done
    bring_up_cluster
    run_trainer
    end_attempt "$attempt_status"
}

end_attempt() {
    [[ -n $attempt_log ]] || return 0
    if [[ -n $trainer_session ]]; then end_session "$trainer_session"; fi
    if [[ -n $node_watch ]]; then end_session "$node_watch"; fi
    # On a line of its own, also after a progress bar.
    if [[ -n $(tail -c 1 -- "$attempt_log") ]]; then echo >>"$attempt_log"; fi
    echo "verlkit exit: status=$1" >>"$attempt_log" || true
    last_log=$attempt_log attempt_log='' trainer_session='' node_watch=''
    end_session "$log_keeper"
    wait "$log_keeper" "$log_follower" 2>/dev/null || true
}

# Explains the failure, and succeeds if it was one that a restart can get past.
restart_can_help() {
    if has_verlkit; then
        "$PYTHON" -m verlkit explain --restartable "$last_log" >&2 && return
        # A lost node sets off errors of every kind. Only one that is known to recur speaks against a restart.
        ((MAX_RESTARTS > 0)) && attempt_lost_a_node && say "a node was lost during that attempt" &&
            [[ $("$PYTHON" -m verlkit explain --format json "$last_log") != *'"restart_helps": false'* ]]
    else
        say "the trainer failed; see $last_log. Telling why, and so MAX_RESTARTS, needs verlkit installed."
        return 1
    fi
}
