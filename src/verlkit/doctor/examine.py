"""Facts -> a report for each node, and where the nodes differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from verlkit.doctor.finding import Finding, Status
from verlkit.doctor.hardware import ascend_findings, describe, device_findings, host_findings, read_inventory
from verlkit.doctor.probe import Facts
from verlkit.doctor.smi import SMI, Accelerator, Inventory
from verlkit.doctor.software import closest_stack, package_findings, plugin_findings, version_of
from verlkit.specs.stacks import Stack

ABSENT = "none"


@dataclass(frozen=True)
class NodeReport:
    node: str
    findings: list[Finding]
    stack: str | None = None  # None on a machine without an accelerator
    devices: list[Accelerator] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)  # what should be the same on every node


@dataclass(frozen=True)
class Difference:
    property: str
    status: Status
    nodes_by_value: dict[str, list[str]]
    remedy: str


def _accelerator_kind(facts: Facts) -> str | None:
    """Any trace counts, so that a node with a broken driver is not taken for a laptop."""
    traces = {
        "npu": "torch-npu" in facts["present"] or "ASCEND_HOME_PATH" in facts["variables"],
        "gcu": "torch-gcu" in facts["present"],
    }
    working = [kind for kind in SMI if read_inventory(facts, kind).devices]
    suspected = [kind for kind, (tool, _) in SMI.items() if tool in facts["tools"] or traces.get(kind)]
    return next(iter(working + suspected), None)


def _findings(facts: Facts, stack: Stack | None, inventory: Inventory) -> Iterator[Finding]:
    yield Finding("python", "ok", f"{facts['python']} at {facts['executable']}")
    if stack is None:
        yield Finding("devices", "info", "no accelerator: this machine can check, plan and rehearse launchers")
    else:
        yield from device_findings(facts, stack.kind, inventory)
        if stack.kind == "npu":
            yield from ascend_findings(facts, stack, inventory)
    yield from package_findings(facts, stack)
    yield from plugin_findings(facts, stack)
    yield from host_findings(facts, trains_for_real=stack is not None)


def examine(node: str, facts: Facts, stack: Stack | None = None) -> NodeReport:
    """Against `stack`, or else the closest one for the node's accelerator."""
    if "error" in facts:
        remedy = "Run `verlkit doctor` on that node, and check `ray status`."
        return NodeReport(node, [Finding("node", "error", f"could not be examined: {facts['error']}", remedy)])
    if stack is None and (kind := _accelerator_kind(facts)):
        stack = closest_stack(facts, kind)
    inventory = read_inventory(facts, stack.kind) if stack else Inventory(None, [])
    properties = {
        "python": facts["python"],
        "machine": facts["machine"],
        "devices": describe(inventory.devices),
        "driver": inventory.driver,
        "CANN": facts["cann"],
        "plugins": ", ".join(facts["declared_plugins"]),
        **{f"package {package}": version_of(facts, package) for package in facts["versions"]},
        **{f"${name}": value for name, value in facts["variables"].items()},
    }
    known = {name: value for name, value in properties.items() if value}
    findings = list(_findings(facts, stack, inventory))
    return NodeReport(node, findings, stack.name if stack else None, inventory.devices, known)


def differences(reports: Sequence[NodeReport]) -> Iterator[Difference]:
    """Two versions of one package in one job are an error. The rest may be meant, as on a head without devices."""
    examined = [report for report in reports if report.properties]
    for name in dict.fromkeys(name for report in examined for name in report.properties):
        nodes_by_value: dict[str, list[str]] = {}
        for report in examined:
            nodes_by_value.setdefault(report.properties.get(name, ABSENT), []).append(report.node)
        if len(nodes_by_value) > 1:
            is_software = name == "CANN" or name.startswith("package ")
            status: Status = "error" if is_software and len(nodes_by_value.keys() - {ABSENT}) > 1 else "warning"
            remedy = "Run one image on every node." if is_software else "Make the nodes alike, unless this is meant."
            yield Difference(name, status, nodes_by_value, remedy)
