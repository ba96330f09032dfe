"""The steps that `recipes/lib/rehearsal.sh` calls when DEVICE=cpu. Not for users: see `verlkit rehearse`."""

import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import click

from verlkit.cli.main import ReportingGroup
from verlkit.job.load import job_from_arguments
from verlkit.platforms.cpu import node
from verlkit.rehearse import train as training
from verlkit.rehearse.edits import key_of
from verlkit.rehearse.materials import Materials
from verlkit.rehearse.shrink import shrink as shrink_job


@click.group(cls=ReportingGroup)
def steps() -> None:
    pass


@steps.command()
@click.option("--run-dir", type=Path, required=True)
@click.option("--nodes", type=int, required=True)
@click.option("--chosen", type=int, required=True, help="How many of the last arguments are the caller's own.")
@click.option("--to-train", is_flag=True, help="Fail if a package that training needs is missing.")
@click.argument("arguments", nargs=-1)
def shrink(run_dir: Path, nodes: int, chosen: int, to_train: bool, arguments: tuple[str, ...]) -> None:
    """Print the subject, the materials, the notes and the arguments, each ended by a NUL."""
    chosen_keys = [key_of(argument) for argument in arguments[len(arguments) - chosen :]]
    rehearsal = shrink_job(job_from_arguments(arguments), run_dir, chosen_keys, nodes)
    if to_train:
        training.require_packages(rehearsal.materials)
    fields = [rehearsal.subject, json.dumps(asdict(rehearsal.materials)), "\n".join(rehearsal.notes)]
    click.echo("".join(f"{field}\0" for field in (*fields, *rehearsal.arguments)), nl=False)


@steps.command()
@click.option("--materials", required=True)
@click.argument("arguments", nargs=-1)
def train(materials: str, arguments: tuple[str, ...]) -> None:
    training.train(Materials(**json.loads(materials)), arguments)


@steps.command()
@click.argument("arguments", nargs=-1)
def ray(arguments: tuple[str, ...]) -> None:
    """Ray's command line, for one node of a rehearsal on several."""
    resources = [f"--{name.replace('_', '-')}={amount}" for name, amount in node.RESOURCES.items()]
    with node.new_node(loopback_only=False):
        import_module("ray.scripts.scripts").cli([*arguments, *resources])


if __name__ == "__main__":
    steps()
