# shellcheck shell=bash
# Which checkpoint to resume from, whose it is, and how many to keep.
# verl's own tracker file is only a hint: it is written in place, and trusted even when its folder is gone.

checkpoint_dir=
start_step=0

# What makes checkpoints this experiment's. The checksum tells apart models that share a folder name.
describe_experiment() {
    local model weights checksum loss advantage
    model=$(path_setting actor_rollout_ref.model.path)
    weights=("$model"/*.safetensors)
    checksum=$({ cat -- "$model/config.json" && tail -c 65536 -- "${weights[0]}" || true; } 2>/dev/null | cksum)
    loss=$(setting actor_rollout_ref.actor.policy_loss.loss_mode) advantage=$(setting algorithm.adv_estimator)
    experiment="format: 1
model: $(basename -- "$model") (checksum ${checksum%% *})
algorithm: ${loss:-vanilla} loss on ${advantage:-gae} advantages
engine: $(setting model_engine | grep -x megatron || echo fsdp)"
    run_kind='a real run'
}

saved_steps() {
    local folder
    for folder in "$checkpoint_dir"/global_step_*; do
        if [[ -d $folder && ${folder##*/} =~ ^global_step_([1-9][0-9]*)$ ]]; then echo "${BASH_REMATCH[1]}"; fi
    done | sort -rn
}

tracked_step() {
    grep -soE -m1 '^[1-9][0-9]{0,8}' "$checkpoint_dir/latest_checkpointed_iteration.txt" || echo 0
}

has_weights() {
    [[ -n $(ls -A -- "$checkpoint_dir/global_step_$1/actor" 2>/dev/null) ]]
}

# Newest first. verl writes data.pt after every model, and its own retention leaves that file but takes the models.
whole_steps() {
    local step tracked in_flight=
    tracked=$(tracked_step)
    # An asynchronous save writes data.pt first, so there only the tracker vouches for the newest folder.
    if is_on "$(setting actor_rollout_ref.actor.checkpoint.async_save)"; then in_flight=1; fi
    for step in $(saved_steps); do
        if has_weights "$step" && [[ $step == "$tracked" || (-z $in_flight && -s $checkpoint_dir/global_step_$step/data.pt) ]]; then
            echo "$step"
        fi
        if ((tracked == 0 || step <= tracked)); then in_flight=; fi
    done
}

newest_whole_step() {
    local steps
    steps=$(whole_steps && echo 0)
    echo "${steps%%$'\n'*}"
}

write_atomically() {
    printf '%s\n' "$2" >"$1.partial"
    mv -f -- "$1.partial" "$1"
}

check_checkpoint_owner() {
    local record difference
    checkpoint_dir=$(path_setting trainer.default_local_dir)
    [[ -n $checkpoint_dir ]] || die "trainer.default_local_dir must be a plain local path. Set RUN_DIR instead."
    record=$checkpoint_dir/experiment.txt
    experiment+=$'\n'"kind: $run_kind"
    if [[ -n $(saved_steps) && -s $record ]]; then
        if difference=$(grep -vxF -f <(echo "$experiment") <(tr -d '\r' <"$record" | grep .)); then
            die "the checkpoints in $checkpoint_dir belong to another experiment (${difference//$'\n'/; }), while this \
one has ($(grep -vxF -f <(tr -d '\r' <"$record") <<<"$experiment" | paste -sd';' | sed 's/;/; /g')). Choose another \
RUN_DIR; or, if they really are this experiment's, delete $record."
        fi
    elif [[ -n $(saved_steps) ]] && is_rehearsal; then
        die "$checkpoint_dir holds checkpoints that no rehearsal made. Choose another RUN_DIR."
    fi
    mkdir -p -- "$checkpoint_dir"
    write_atomically "$record" "$experiment"
}

# Later steps than the one we start from would be overwritten in part, and then look whole.
set_aside_later_steps() {
    local step whole folder aside
    whole=$(whole_steps)
    for step in $(saved_steps); do
        ((step > start_step)) || break
        folder=$checkpoint_dir/global_step_$step
        if grep -qx "$step" <<<"$whole"; then aside=$folder.superseded; else aside=$folder.unfinished; fi
        mv --backup=numbered -T -- "$folder" "$aside"
        say "moved ${folder##*/} aside, to ${aside##*/}"
    done
}

refuse_to_forget() {
    local step
    for step in $(saved_steps); do
        if has_weights "$step"; then
            die "$checkpoint_dir once had a whole checkpoint, but global_step_$step does not look whole and no \
other does. Restore one, or choose another RUN_DIR to start from step 0."
        fi
    done
}

choose_starting_step() {
    local mode source_path tracker=$checkpoint_dir/latest_checkpointed_iteration.txt
    mode=$(setting trainer.resume_mode)
    case ${mode:-auto} in
    auto)
        start_step=$(newest_whole_step) source_path=$checkpoint_dir/global_step_$start_step
        if ((start_step == 0 && $(tracked_step) > 0)); then refuse_to_forget; fi
        ;;
    resume_path)
        source_path=$(setting trainer.resume_from_path)
        [[ $source_path =~ global_step_([1-9][0-9]*)$ ]] || die "trainer.resume_from_path must end in global_step_<number>."
        start_step=${BASH_REMATCH[1]}
        ;;
    disable) start_step=0 ;;
    *) die "trainer.resume_mode is '$mode', but must be auto, disable or resume_path." ;;
    esac
    set_aside_later_steps
    if (($(newest_whole_step) > 0)); then write_atomically "$tracker" "$(newest_whole_step)"; else rm -f -- "$tracker"; fi
    if ((start_step > 0)); then
        resume_note="resuming from step $start_step ($source_path)"
    else
        resume_note="starting from step 0; checkpoints go to $checkpoint_dir"
    fi
}

# is_finished STEP: says so if a run that starts there has nothing to do.
is_finished() {
    local last_step
    last_step=$(setting trainer.total_training_steps)
    [[ $last_step =~ ^[0-9]+$ ]] && (($1 >= last_step)) && ! is_on "$(setting trainer.val_only)" &&
        say "nothing to do: step $1 is already saved in $checkpoint_dir, and the run ends at step $last_step." \
            "Raise TOTAL_TRAINING_STEPS to go on, or choose another RUN_DIR to train anew."
}

# verl forgets the checkpoints of earlier attempts, so the launcher applies its limit to all that are on disk.
prune_checkpoints() {
    local keep=$1 whole step folder
    [[ $keep =~ ^[1-9][0-9]*$ ]] || return 0
    mapfile -t whole < <(whole_steps)
    for step in "${whole[@]}"; do rm -rf -- "$checkpoint_dir/global_step_$step".unfinished*; done
    ((${#whole[@]} >= keep)) || return 0
    for step in $(saved_steps); do
        if ((step < whole[keep - 1])); then
            folder=$checkpoint_dir/global_step_$step
            rm -f -- "$folder/data.pt" # first, so that a half-removed folder never looks whole
            rm -rf -- "$folder" || true
        fi
    done
}
