"""Findings about devices, their driver and runtime, and the host's limits."""

import re
from collections import Counter
from collections.abc import Iterator

from verlkit.doctor.finding import Finding, Status
from verlkit.doctor.probe import Facts
from verlkit.doctor.smi import SMI, Accelerator, Inventory
from verlkit.specs.stacks import Stack

IDLE_MIB = 5000  # an idle Ascend device shows up to 3,400 in use
OPEN_FILES = 32768
# Older Ascend software has no device IPC, so verl sends weights through shared memory.
IPC_DRIVER, IPC_CANN = (25, 3), (8, 3)
SOURCE_CANN = "source /usr/local/Ascend/ascend-toolkit/set_env.sh"
_VISIBILITY = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "gcu": "TOPS_VISIBLE_DEVICES"}


def _major_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def read_inventory(facts: Facts, kind: str) -> Inventory:
    tool, parse = SMI[kind]
    return parse(facts["tools"].get(tool, {}).get("output", ""))


def describe(devices: list[Accelerator]) -> str:
    kinds = Counter(device.name + (f" ({device.total_mib} MiB)" if device.total_mib else "") for device in devices)
    return ", ".join(f"{count} x {name}" for name, count in kinds.items())


def _device_findings(device: Accelerator, tool: str) -> Iterator[Finding]:
    check = f"device {device.id}"
    if device.health not in (None, "OK"):
        status: Status = "warning" if device.health == "Warning" else "error"
        remedy = f"Read the alarm with `npu-smi info -t health -i {device.card}`, or keep jobs off this device."
        yield Finding(check, status, f"its health is {device.health}", remedy)
    if (device.used_mib or 0) > IDLE_MIB or device.processes:
        holders = ", ".join(device.processes) or "a process that is not listed, perhaps in another container"
        message = f"{device.used_mib} of {device.total_mib} MiB are in use by {holders}"
        yield Finding(
            check, "warning", message, f"Wait for that job, or end it by its id if it is yours; see `{tool}`."
        )


def device_findings(facts: Facts, kind: str, inventory: Inventory) -> Iterator[Finding]:
    tool, devices = SMI[kind][0], inventory.devices
    remedy = f"Install the driver until `{tool}` lists the cards. A container needs the devices and the driver mounted."
    if tool not in facts["tools"]:
        yield Finding("devices", "error", f"{tool} is not installed", remedy)
    elif error := facts["tools"][tool].get("error"):
        yield Finding("devices", "error", f"{tool} failed: {error}", remedy)
    elif not devices:
        yield Finding("devices", "error", f"{tool} lists no device, or in a layout that is not known here", remedy)
    else:
        yield Finding("devices", "ok", f"{describe(devices)}, driver {inventory.driver or 'unknown'}")
        columns = {"health": devices[0].health, "memory in use": devices[0].used_mib}
        if unshown := [name for name, value in columns.items() if value is None]:
            yield Finding("devices", "info", f"{tool} does not show {' or '.join(unshown)}: not checked")
    for device in devices:
        yield from _device_findings(device, tool)
    if counted := facts.get("device_counts", {}).get(kind):
        yield _count_finding(facts, kind, counted, len(devices))


def _count_finding(facts: Facts, kind: str, counted: dict[str, str], listed: int) -> Finding:
    check, variable = f"torch.{kind}", _VISIBILITY.get(kind, "CUDA_VISIBLE_DEVICES")
    remedy = f"Check {variable}, the device files' permissions, and that no other container holds the devices."
    if "error" in counted:
        return Finding(check, "error", f"counting devices failed: {counted['error']}", "Mend the imports and driver.")
    seen = int(counted["answer"])
    if not seen:
        return Finding(check, "error", "sees no device", remedy)
    if seen < listed and variable not in facts["variables"]:
        return Finding(check, "warning", f"sees {seen} of {listed} devices", remedy)
    return Finding(check, "ok", f"sees {seen} {'device' if seen == 1 else 'devices'}")


def ascend_findings(facts: Facts, stack: Stack, inventory: Inventory) -> Iterator[Finding]:
    variables, cann = facts["variables"], facts["cann"]
    slow = "so weights reach vLLM through /dev/shm instead of device memory"
    if inventory.driver and _major_minor(inventory.driver) < IPC_DRIVER:
        yield Finding(
            "driver", "warning", f"{inventory.driver} is below 25.3.rc1, {slow}", "Upgrade the host's driver."
        )
    cards = sorted({device.card for device in inventory.devices})
    if cards and 1 not in cards and not variables.get("ASCEND_VISIBLE_DEVICES"):
        message = "verl asks card 1 for the driver's version, and there is no card 1 here"
        yield Finding("driver", "error", message, f"export ASCEND_VISIBLE_DEVICES={','.join(map(str, cards))}")
    if not (home := variables.get("ASCEND_HOME_PATH")):
        yield Finding("CANN", "error", "ASCEND_HOME_PATH is not set", SOURCE_CANN)
    elif not cann:
        remedy = f"Install the CANN {stack.cann} toolkit, then: {SOURCE_CANN}"
        yield Finding("CANN", "error", f"{home} has no readable ascend_toolkit_install.info", remedy)
    elif _major_minor(cann) != _major_minor(stack.cann or cann):
        message = f"{cann}, and {stack.name} has {stack.cann}" + f", {slow}" * (_major_minor(cann) < IPC_CANN)
        yield Finding("CANN", "warning", message, f"Install CANN {stack.cann}; see docs/ascend.md.")
    else:
        yield Finding("CANN", "ok", cann)
    if not variables.get("ATB_HOME_PATH"):
        yield Finding("NNAL", "error", "ATB_HOME_PATH is not set", "source /usr/local/Ascend/nnal/atb/set_env.sh")


def _space_finding(check: str, space: Facts, wanted_gib: float, remedy: str) -> Finding:
    if "error" in space:
        return Finding(check, "error", f"cannot measure {space['path']}: {space['error']}", remedy)
    free = space["free_gib"]
    message = f"{free:.1f} of {space['total_gib']:.1f} GiB free at {space['path']}"
    if free >= wanted_gib:
        return Finding(check, "ok", message)
    status: Status = "error" if free < wanted_gib / 16 else "warning"
    return Finding(check, status, f"{message}; {wanted_gib:g} GiB or more are advised", remedy)


def host_findings(facts: Facts, trains_for_real: bool) -> Iterator[Finding]:
    """A laptop only rehearses, so it needs less."""
    shm_gib, runs_gib, ray_gib, files = (16, 100, 10, OPEN_FILES) if trains_for_real else (1, 2, 1, 4096)
    if facts["shm"]:
        remedy = "Start the container with --ipc=host or a larger --shm-size. In Kubernetes, mount a memory emptyDir."
        yield _space_finding("shared memory", facts["shm"], shm_gib, remedy)
    yield _space_finding("disk for runs", facts["disks"]["runs"], runs_gib, "Free space, or set RUN_DIR elsewhere.")
    yield _space_finding("disk for Ray", facts["disks"]["ray"], ray_gib, "Free space, or set RAY_TMPDIR elsewhere.")
    if (limit := facts["open_files"]) is not None and limit < files:
        remedy = f"Raise nofile in /etc/security/limits.conf, or start the container with --ulimit nofile={OPEN_FILES}."
        yield Finding("open files", "warning", f"the hard limit is {limit}; {files} or more are advised", remedy)
    else:
        yield Finding("open files", "ok", f"the hard limit is {limit or 'unlimited'}")
