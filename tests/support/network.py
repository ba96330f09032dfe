"""Network namespaces for tests: Ray asks cloud metadata addresses at start-up, so it never runs on a real network."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path

HOST_ADDRESSES = ("192.0.2.1", "192.0.2.2")
_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]


def loopback_only(*command):
    """`command`, run in a new network namespace that has nothing but loopback."""
    return ["unshare", "--net", *_AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]


def as_plain_user(*command):
    """`command` on loopback alone, as a user who is not root and can make no namespace of their own."""
    lock_in = "ip link set lo up && echo 1 >/proc/sys/user/max_user_namespaces"
    become = 'exec unshare --map-user=1000 --map-group=1000 "$@"'
    return ["unshare", "--net", "--map-root-user", "sh", "-c", f"{lock_in} && {become}", "sh", *map(str, command)]


def listening_addresses(pid):
    """Of the TCP sockets in the namespace of process `pid`."""
    rows = [
        line.split() for name in ("tcp", "tcp6") for line in Path(f"/proc/{pid}/net/{name}").read_text().splitlines()
    ]
    packed = [bytes.fromhex(row[1].partition(":")[0]) for row in rows if row[3] == "0A"]
    addresses = {ip_address(b"".join(each[at : at + 4][::-1] for at in range(0, len(each), 4))) for each in packed}
    return {getattr(address, "ipv4_mapped", None) or address for address in addresses}


def attempts_to_leave(pid):
    """With loopback alone, the kernel counts every packet or connection towards another address as unroutable."""
    names, counts = (line.split() for line in Path(f"/proc/{pid}/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


@contextmanager
def two_hosts():
    """Two namespaces joined by one cable and to nothing else. Yields the prefix that runs a command in each."""
    enter_as_root = ["--user", "--preserve-credentials"] if _AS_ROOT else []
    with ExitStack() as stack:

        def hold(*prefix):
            holder = subprocess.Popen(
                [*prefix, "sh", "-c", "echo && read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            stack.enter_context(holder).stdout.readline()
            return holder.pid, ["nsenter", f"--target={holder.pid}", "--net", *enter_as_root]

        _, first = hold("unshare", "--net", *_AS_ROOT)
        second_pid, second = hold(*first, "unshare", "--net")
        subprocess.check_call(
            [*first, "ip", "link", "add", "cable0", "type", "veth", "peer", "cable1", "netns", str(second_pid)]
        )
        for number, host in enumerate((first, second)):
            set_up = f"ip address add {HOST_ADDRESSES[number]}/24 dev cable{number} && ip link set cable{number} up"
            subprocess.check_call([*host, "sh", "-c", f"{set_up} && ip link set lo up"])
        yield first, second
