# shellcheck shell=bash
# What can be found wrong before Ray starts.

# require_knobs PATTERN DESCRIPTION NAME...: those of the knobs that this recipe has must match.
require_knobs() {
    local pattern=$1 description=$2 name
    for name in "${@:3}"; do
        if [[ -v $name && ! ${!name} =~ ^($pattern)$ ]]; then
            die "$name is '${!name}', but must be $description. Correct it, or unset it to take the default."
        fi
    done
}

# A knob that other recipes have, and this one does not, would otherwise be ignored in silence.
mention_idle_knobs() {
    local name
    for name in TP PP CP EP ETP ULYSSES ROLLOUT_DP MICRO_BATCH_SIZE MAX_TOKENS_PER_DEVICE NPUS_PER_NODE GCUS_PER_NODE; do
        if [[ -v $name && ${!name@a} == *x* ]] && ! grep -qsE "\\$\{?$name\b" -- "$0"; then
            say "warning: $name is set, but this launcher has no such knob"
            unset "$name"
        fi
    done
}

check_knobs() {
    local count='[1-9][0-9]{0,8}'
    mention_idle_knobs
    require_knobs "$count" 'a whole number above 0' \
        NNODES NPUS_PER_NODE GCUS_PER_NODE TP PP CP EP ETP ULYSSES ROLLOUT_TP ROLLOUT_DP ROLLOUT_N \
        TRAIN_BATCH_SIZE MINI_BATCH_SIZE MICRO_BATCH_SIZE MAX_PROMPT_LENGTH MAX_RESPONSE_LENGTH MAX_TOKENS_PER_DEVICE \
        TOTAL_EPOCHS KEEP_CHECKPOINTS FIRST_STAGE_LAYERS LAST_STAGE_LAYERS \
        STALL_SECONDS JOIN_SECONDS RAY_PORT
    require_knobs "null|$count" 'a whole number above 0, or null for no limit but the epochs' TOTAL_TRAINING_STEPS
    require_knobs "0|$count" 'a whole number' NODE_RANK MAX_RESTARTS
    require_knobs "-1|0|$count" 'a whole number of steps, or -1 for never' SAVE_FREQ TEST_FREQ
    require_knobs '(0|[1-9][0-9]*)(\.[0-9]*)?([eE]-?[0-9]+)?|\.[0-9]+' 'a number such as 0.5 or 1e-6' LR ROLLOUT_MEMORY
}

# Sets PLATFORM: the hardware that the arguments are written for. A rehearsal starts from the recipe's own.
choose_platform() {
    DEVICE=${DEVICE:-${DEVICES%% *}}
    DEVICE=${DEVICE,,}
    [[ " $DEVICES cpu " == *" $DEVICE "* ]] ||
        die "DEVICE is '$DEVICE', but this recipe runs on: ${DEVICES// /, }, cpu (a rehearsal)."
    if is_rehearsal; then PLATFORM=${DEVICES%% *}; else PLATFORM=$DEVICE; fi
}

has_devices() {
    case $DEVICE in
    npu) compgen -G '/dev/davinci[0-9]*' || command -v npu-smi ;;
    gcu) compgen -G '/dev/gcu[0-9]*' || command -v efsmi /opt/tops/bin/efsmi ;;
    cuda) compgen -G '/dev/nvidia[0-9]*' || command -v nvidia-smi ;;
    esac >/dev/null
}

# Whether the caller chose a setting, through one of the named knobs or an override.
caller_chose() {
    local key=$1 name argument
    for name in "${@:2}"; do
        if [[ -n $(printenv "$name") ]]; then return 0; fi
    done
    for argument in "${arguments[@]:${#arguments[@]}-caller_argument_count}"; do
        if [[ ${argument#"${argument%%[!+]*}"} == "$key"=* ]]; then return 0; fi
    done
    return 1
}

# A rehearsal makes up what is missing, unless the caller asked for it by name.
must_exist() {
    ! is_rehearsal || caller_chose "$@"
}

list_missing_inputs() {
    local model file key knob
    model=$(path_setting actor_rollout_ref.model.path)
    if [[ -n $model && ! -f $model/config.json ]] && must_exist actor_rollout_ref.model.path MODEL_PATH; then
        echo "there is no model in $model (no config.json)." \
            "Set MODEL_PATH to a folder of Hugging Face weights, such as 'hf download NAME --local-dir FOLDER' makes."
    fi
    for key in train_files:TRAIN_FILE val_files:TEST_FILE; do
        knob=${key#*:} key=data.${key%:*}
        while IFS= read -r file; do
            if [[ ! -f $file ]] && must_exist "$key" "$knob" DATA_ROOT; then
                echo "the data file $file is missing. Make it with a script of data_preprocess/, or set DATA_ROOT or $knob."
            fi
        done < <(path_setting "$key")
    done
    if is_on "${PREFLIGHT:-1}" && [[ -z ${RAY_ADDRESS:-} ]] && ! has_devices; then
        echo "this machine shows no ${DEVICE^^} device." \
            "Run on a node that has one (a container needs the devices passed in), or rehearse with DEVICE=cpu."
    fi
}

check_inputs() {
    local missing tool
    for tool in "$PYTHON" flock setsid; do
        command -v "$tool" >/dev/null || die "$tool was not found. A launcher needs Linux, and Python in PYTHON." 2
    done
    missing=$(list_missing_inputs)
    [[ -z $missing ]] || die "${missing//$'\n'/$'\n'  also: }"
}

lock_run_dir() {
    local lock status=0
    if ! mkdir -p -- "$RUN_DIR" 2>/dev/null || [[ ! -w $RUN_DIR ]]; then
        die "cannot write to $RUN_DIR. Set RUN_DIR to a folder that you can write to."
    fi
    exec {lock}>>"$RUN_DIR/.lock"
    # The kernel drops the lock with its last holder; the wait lets the watchdog of a killed launch finish.
    flock --wait 3 --conflict-exit-code 75 "$lock" || status=$?
    ((status != 75)) || die "$RUN_DIR is in use by another launch. Wait for it or stop it, or choose another RUN_DIR."
    ((status == 0)) || say "the file system of $RUN_DIR has no locks: take care not to launch into it twice"
}
