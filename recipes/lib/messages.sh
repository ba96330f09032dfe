# shellcheck shell=bash
# The launcher's own lines go to standard error, and into the attempt's log once there is one.

attempt_log=

say() {
    if [[ -n $attempt_log ]]; then
        printf 'verlkit: %s\n' "$*" >>"$attempt_log" # shown by the follower of the log
    else
        printf 'verlkit: %s\n' "$*" >&2
    fi
}

# die MESSAGE [STATUS]
die() {
    say "error: $1"
    exit "${2:-1}"
}

is_on() {
    case ${1,,} in
    '' | 0 | false | no | off) return 1 ;;
    esac
}

has_verlkit() {
    "$PYTHON" -c 'import verlkit' 2>/dev/null
}
