"""`verlkit doctor`."""

import json
import os
from collections import Counter
from dataclasses import asdict

import click

from verlkit.doctor.cluster import gather_cluster
from verlkit.doctor.examine import Difference, NodeReport, differences, examine
from verlkit.doctor.finding import Status
from verlkit.doctor.probe import gather
from verlkit.doctor.software import packages_of_interest
from verlkit.specs.stacks import all_stacks

_COLOURS = {"ok": "green", "info": "blue", "warning": "yellow", "error": "red"}


def _show_line(status: Status, check: str, message: str, remedy: str | None) -> None:
    click.echo(f"  {click.style(f'{status:<8}', fg=_COLOURS[status])}{check:<18} {message}")
    if remedy:
        click.echo(f"  {'':<26} remedy: {remedy}")


def _show_node(report: NodeReport, only_problems: bool) -> None:
    click.secho(report.node + (f", against {report.stack}" if report.stack else ""), bold=True)
    for finding in report.findings:
        if not only_problems or finding.status in ("warning", "error") or finding.check in ("devices", "imports"):
            _show_line(finding.status, finding.check, finding.message, finding.remedy)


def _show_differences(found: list[Difference]) -> None:
    click.secho("Where the nodes differ" if found else "No difference between the nodes examined", bold=True)
    for difference in found:
        values = "; ".join(f"{value} on {', '.join(nodes)}" for value, nodes in difference.nodes_by_value.items())
        _show_line(difference.status, difference.property, values, difference.remedy)


@click.command("doctor")
@click.option("--cluster", is_flag=True, help="Examine every node of a running Ray cluster, and compare them.")
@click.option("--address", metavar="HOST:PORT", help="Of the cluster's head, or auto.  [default: $RAY_ADDRESS]")
@click.option("--stack", type=click.Choice(list(all_stacks())), help="Versions to expect.  [default: the closest]")
@click.option("--quick", is_flag=True, help="Read versions, but import nothing.")
@click.option(
    "--timeout", type=click.IntRange(1, 3600), default=120, show_default=True, help="Seconds for each import."
)
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(
    cluster: bool, address: str | None, stack: str | None, quick: bool, timeout: int, output_format: str
) -> None:
    """Examine devices, drivers, packages and limits, and give a remedy for each problem. Nothing is changed."""
    if cluster or address:
        if not (address := address or os.environ.get("RAY_ADDRESS")):
            raise click.UsageError("--cluster joins a running Ray cluster: set RAY_ADDRESS or pass --address")
        nodes = gather_cluster(address, packages_of_interest(), timeout, not quick)
    else:
        facts = gather(packages_of_interest(), timeout, not quick)
        nodes = {facts["host"]: facts}
    reports = [examine(node, facts, all_stacks()[stack] if stack else None) for node, facts in nodes.items()]
    unlike = list(differences(reports))
    counts = Counter(finding.status for report in reports for finding in report.findings)
    counts.update(difference.status for difference in unlike)
    if output_format == "json":
        document = {"ok": not counts["error"], "nodes": reports, "differences": unlike}
        click.echo(json.dumps(document, indent=2, default=asdict))
    else:
        for report in reports:
            _show_node(report, only_problems=len(reports) > 1)
        if len(reports) > 1:
            _show_differences(unlike)
        click.echo(f"errors: {counts['error']}, warnings: {counts['warning']}")
    if counts["error"]:
        raise click.exceptions.Exit(1)
