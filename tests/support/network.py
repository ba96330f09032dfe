"""Network namespaces for tests: Ray asks cloud metadata addresses at start-up, so it never runs on a real network."""

import os


def loopback_only(*command):
    """`command`, run in a new network namespace that has nothing but loopback."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]
