# shellcheck shell=bash
# Paths and text as Hydra reads them back unchanged.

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
