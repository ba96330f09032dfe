# shellcheck shell=bash
# Each program that the launcher starts gets a Linux session of its own. Whatever is in that session is ours to
# end, and nothing else is: no process is ever found by name.

declare -A watchdogs=() # session -> the process that ends it if the launcher is killed

session_members() {
    local file line state session
    for file in /proc/[0-9]*/stat; do
        { read -r line <"$file"; } 2>/dev/null || continue
        line=${line##*) }
        state=${line%% *} session=${line#* * * }
        if [[ ${session%% *} == "$1" && $state != Z ]]; then echo "${file//[^0-9]/}"; fi
    done
}

# signal_session SESSION GRACE_SECONDS
signal_session() {
    local members deadline=$((SECONDS + $2)) signal=TERM
    while mapfile -t members < <(session_members "$1") && ((${#members[@]} && SECONDS <= deadline + 30)); do
        if ((SECONDS >= deadline)); then signal=KILL; fi
        kill -s "$signal" "${members[@]}" 2>/dev/null || true
        signal=0
        sleep 0.1
    done
}

# watch_launcher LAUNCHER SESSION: a launcher that got SIGKILL runs no trap, but its children get a new parent.
watch_launcher() {
    local parent
    while read -r _ _ _ parent _ </proc/$$/stat && ((parent == $1)); do sleep 0.5; done
    signal_session "$2" 0
}

# Starts a command in the background, and leaves its process id, which is also its session's, in `started`.
start_session() {
    setsid "$@" <&0 &
    started=$!
    setsid bash -c "$(declare -f session_members signal_session watch_launcher); watch_launcher $$ $started" \
        </dev/null &>/dev/null &
    watchdogs[$started]=$!
}

end_session() {
    signal_session "$1" 10 2>/dev/null # or bash reports each job that the signal ended
    kill -s KILL -- "-${watchdogs[$1]}" "${watchdogs[$1]}" 2>/dev/null || true
    wait "${watchdogs[$1]}" 2>/dev/null || true
    unset "watchdogs[$1]"
}

end_all_sessions() {
    local session
    for session in "${!watchdogs[@]}"; do end_session "$session"; done
}

# Runs a command to its end. Unlike a foreground command, it does not hold back the launcher's traps.
run_session() {
    local status=0
    start_session "$@"
    wait "$started" || status=$?
    end_session "$started"
    return "$status"
}

is_running() {
    kill -0 "$1" 2>/dev/null
}
