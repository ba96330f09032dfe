#!/usr/bin/env bash
# Runs a command in a network namespace that has only loopback, or as it is where this user cannot make one.
set -euo pipefail

isolate=(unshare --net)
((EUID == 0)) || isolate+=(--map-root-user)
if "${isolate[@]}" ip link set lo up 2>/dev/null; then
    exec "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"
