# shellcheck shell=bash
# Makes a container of the official Ascend image ready to train. Source it there before a launcher or `ray start`.

# The image's 0.4.1 keeps Megatron from being imported, and verl imports Megatron for FSDP too.
remove_old_resiliency_ext() {
    if [[ $(python3 -m pip show nvidia-resiliency-ext 2>/dev/null) == *$'\nVersion: 0.'[45].* ]]; then
        python3 -m pip uninstall --quiet --yes nvidia-resiliency-ext
    fi
}

# A launcher trains without verlkit, so a node that reaches no package index goes on.
install_verlkit() {
    if ! python3 -c 'import verlkit.cli.main' 2>/dev/null; then
        python3 -m pip install --quiet --retries 1 "$(dirname -- "${BASH_SOURCE[0]}")/../.." ||
            echo "verlkit is not installed: there is no preflight, and few faults are restarted. See docs/cluster.md." >&2
    fi
}

# shellcheck source=/dev/null
source "${ASCEND_ROOT:-/usr/local/Ascend}/ascend-toolkit/set_env.sh" &&
    source "${ASCEND_ROOT:-/usr/local/Ascend}/nnal/atb/set_env.sh" &&
    remove_old_resiliency_ext &&
    install_verlkit
