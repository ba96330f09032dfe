# shellcheck shell=bash
# Writing and reading Hydra overrides.

arguments=()
worker_arguments=()

absolute() {
    case $1 in
    /* | *://*) printf '%s' "$1" ;;
    \~/*) printf '%s' "$HOME/${1#\~/}" ;;
    *) printf '%s' "$PWD/${1#./}" ;;
    esac
}

# Text that Hydra keeps as it is, whatever commas, quotes or other scripts it holds.
hydra_text() {
    local rest=$1 quoted='' special='^([^\\]*)(\\*)(.?)(.*)$'
    rest=${rest//\'/$'\1'}
    rest=${rest//\$\{/$'\2'}
    # Backslashes are literal, except before a quote or an interpolation.
    while [[ $rest == *\\* && $rest =~ $special ]]; do
        quoted+=${BASH_REMATCH[1]}${BASH_REMATCH[2]}
        case ${BASH_REMATCH[3]} in '' | $'\1' | $'\2') quoted+=${BASH_REMATCH[2]} ;; esac
        rest=${BASH_REMATCH[3]}${BASH_REMATCH[4]}
    done
    quoted+=$rest
    quoted=${quoted//$'\1'/"\\'"}
    printf "'%s'" "${quoted//$'\2'/"\\\${"}"
}

# An absolute path, since workers have their own working directory; quoted only where Hydra needs it.
hydra_path() {
    local LC_ALL=C path
    path=$(absolute "$1")
    if [[ $path =~ ^[A-Za-z0-9_./-]+$ ]]; then printf '%s' "$path"; else hydra_text "$path"; fi
}

hydra_paths() {
    local path list=''
    for path in "$@"; do list+=,$(hydra_path "$path"); done
    printf '[%s]' "${list#,}"
}

# worker_env NAME=VALUE...: for this shell and, as strings, for Ray's workers. The caller's own value wins.
worker_env() {
    local pair name
    for pair in "$@"; do
        name=${pair%%=*}
        export "$name=${!name:-${pair#*=}}"
        worker_arguments+=("+ray_kwargs.ray_init.runtime_env.env_vars.$name=$(hydra_text "${!name}")")
    done
}

# The last value that the arguments give a key, one item a line if it is a list, without Hydra's quotes.
setting() {
    local argument value='' item
    for argument in "${arguments[@]}"; do
        if [[ $argument == "$1"=* || $argument == ++"$1"=* || $argument == +"$1"=* ]]; then value=${argument#*=}; fi
    done
    if [[ $value == \[*\] ]]; then value=${value:1:-1}; fi
    local next_item="^[[:space:],]*('(([^'\\]|\\\\.)*)'|\"(([^\"\\]|\\\\.)*)\"|([^,]*[^,[:space:]]))(.*)\$"
    while [[ $value =~ $next_item ]]; do
        item=${BASH_REMATCH[2]}${BASH_REMATCH[4]}${BASH_REMATCH[6]} value=${BASH_REMATCH[7]}
        item=${item//\\\'/\'}
        printf '%s\n' "${item//\\\"/\"}"
    done
}

# The same for paths that this shell can look at: not URLs, and not what only Hydra can resolve.
path_setting() {
    local path
    while IFS= read -r path; do
        if [[ $path != *://* && ${path//\\\$\{/} != *\$\{* ]]; then printf '%s\n' "$(absolute "${path//\\\$\{/\$\{}")"; fi
    done < <(setting "$1")
}
