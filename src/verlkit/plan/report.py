"""`Plan`: a job's estimate and the alternatives to it, ready to show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from verlkit.errors import VerlkitError
from verlkit.job.batching import batch_reasons
from verlkit.job.view import ACTOR, Job
from verlkit.plan import parameters, words
from verlkit.plan.cost import Cost, rollout_waves
from verlkit.plan.estimate import Estimate, Phase, estimate
from verlkit.plan.overrides import overrides_for, rollout_overrides
from verlkit.plan.search import DEFAULT_HOST_GIB, MAX_DEVICES, RolloutOption, Search, cost_of, smallest_cluster
from verlkit.plan.usage import GIB, Usage
from verlkit.plan.workload import Workload, workload_of
from verlkit.specs.devices import Device
from verlkit.specs.stacks import Stack

NOTABLE_SHARE = 0.02  # of a step; smaller costs are left out of a reason
_COST_NAMES = {"bubble": "pipeline bubble", "traffic_in_nodes": "traffic inside nodes"}


@dataclass(frozen=True)
class Entry:
    estimate: Estimate
    cost: Cost
    overrides: tuple[str, ...] = ()

    @property
    def workload(self) -> Workload:
        return self.estimate.workload

    @property
    def reason(self) -> str:
        """Where the time of a step goes."""
        shares = sorted(((s / self.cost.total, name) for name, s in self.cost._asdict().items()), reverse=True)
        parts = [f"{_COST_NAMES.get(name, name.replace('_', ' '))} {s:.0%}" for s, name in shares if s >= NOTABLE_SHARE]
        at_once, waves = rollout_waves(self.workload, self.workload.rollout, self.estimate.engine)
        pace = "all its sequences at once" if waves == 1 else f"{at_once} sequences at once, in {waves:.1f} waves"
        return f"{', '.join(parts)}; a rollout group decodes {pace}"


@dataclass(frozen=True)
class Plan:
    job: Job
    workload: Workload
    current: Entry | None  # None without a launcher, and where its layout is not valid
    problems: tuple[str, ...]  # why the launcher cannot run as it is, memory aside
    alternatives: tuple[Entry, ...]
    rollouts: tuple[RolloutOption, ...]  # all that fit beside the first alternative's trainer
    smallest: Entry | None  # on a larger cluster, when nothing fits this one
    host_gib: float
    rows: int | None
    lead: tuple[str, ...]

    @property
    def subject(self) -> Entry | None:
        """The layout that is shown in full."""
        return self.current or next(iter(self.alternatives), self.smallest)

    def batch_arithmetic(self) -> list[str]:
        epochs = self.job.config.get(f"{ACTOR}.ppo_epochs", 1)
        return list(words.batch_arithmetic(self.subject.workload, epochs, self.rows)) if self.subject else []

    def relative_time(self, entry: Entry) -> float:
        """Against the launcher where that fits, else against the best alternative."""
        base = self.current if self.current and self.current.estimate.fits else next(iter(self.alternatives), entry)
        return entry.cost.total / base.cost.total


def make_plan(
    job: Job,
    device: Device,
    stack: Stack | None = None,
    *,
    top: int | None = 5,
    host_gib: float = DEFAULT_HOST_GIB,
    rows: int | None = None,
    lead: Sequence[str] = (),
    search_only: bool = False,
) -> Plan:
    """`lead` is those of the job's arguments that are in no launcher: each list of overrides repeats them."""
    if job.cluster.world > MAX_DEVICES:
        raise VerlkitError(f"the planner takes up to {MAX_DEVICES:,} devices, not {job.cluster.world:,}")
    workload = workload_of(job, device, stack)

    def entries(search: Search, count: int | None) -> tuple[Entry, ...]:
        return tuple(
            Entry(estimate(choice.workload), choice.cost, _after(lead, overrides_for(job, choice.workload)))
            for choice in search.ranked(count)
        )

    current, reasons = None, []
    if not search_only and not (reasons := list(workload.reasons())):
        current = Entry(estimate(workload), cost_of(workload), tuple(lead))
        reasons = [reason for role in job.roles for reason in batch_reasons(role, job.batches, job.cluster.world)]
    search = Search(workload, host_gib)
    alternatives, smallest = entries(search, top), None
    if (
        not alternatives
        and not (current and current.estimate.fits)
        and (larger := smallest_cluster(workload, host_gib))
    ):
        smallest = next(iter(entries(Search(larger, host_gib), 1)), None)
    rollouts = tuple(search.rollouts_beside(alternatives[0].workload)) if alternatives else ()
    problems = tuple(dict.fromkeys(reason.message for reason in reasons))
    return Plan(job, workload, current, problems, alternatives, rollouts, smallest, host_gib, rows, tuple(lead))


def _after(first: Sequence[str], then: Sequence[str]) -> tuple[str, ...]:
    """Both lists, with each key once."""
    return tuple({text.partition("=")[0].lstrip("+"): text for text in (*first, *then)}.values())


def _gib(size: float) -> float:
    return round(size / GIB, 3)


def _phase_json(phase: Phase) -> dict[str, float]:
    sizes = {"total": phase.total, "trainer": phase.trainer.total, **dict(zip(Usage._fields, phase.usage, strict=True))}
    return {f"{name}_gib": _gib(size) for name, size in sizes.items()}


def _entry_json(plan: Plan, entry: Entry) -> dict[str, Any]:
    result, workload = entry.estimate, entry.workload
    return {
        "fits": result.fits,
        "verdict": result.verdict,
        "overrides": list(entry.overrides),
        "nodes": workload.cluster.nodes,
        "devices_per_node": workload.cluster.devices_per_node,
        "layout": words.training_layout(workload),
        "settings": words.memory_settings(workload),
        "rollout": words.rollout_layout(workload.rollout),
        "peak_gib": _gib(result.peak.total),
        "peak_phase": result.peak.name,
        "stages": [
            {
                "layers": stage.stage.layers,
                "peak_gib": _gib(stage.trainer_peak),
                "phases": {name: _phase_json(phase) for name, phase in stage.phases.items()},
            }
            for stage in result.stages
        ],
        "rollout_gib": _gib(max(result.engine.share, result.engine.needed)),
        "rollout_weights_gib": _gib(result.engine.weights),
        "rollout_kv_cache_gib": _gib(result.engine.cache),
        "host_gib": _gib(result.host),
        "checkpoint_gib": _gib(result.checkpoint),
        "relative_time": round(plan.relative_time(entry), 3),
        "reason": entry.reason,
    }


def plan_json(plan: Plan) -> dict[str, Any]:
    model, device = plan.workload.actor.model, plan.workload.device
    current = None
    if plan.current:
        current = _entry_json(plan, plan.current)
    elif plan.problems:
        current = {
            "fits": False,
            "verdict": "invalid",
            "overrides": [],
            "stages": [],
            "rollout_gib": None,
            "host_gib": None,
        }
    return {
        "status": "estimated",
        "model": model.name,
        "parameters": parameters.whole_model(model).total,
        "approximations": list(plan.workload.doubts),
        "device": {"name": device.name, "memory_gib": device.memory_gib},
        "current": current,
        "problems": list(plan.problems),
        "alternatives": [_entry_json(plan, entry) for entry in plan.alternatives],
        "rollouts": [
            {"rollout": words.rollout_layout(option.rollout), "overrides": rollout_overrides(plan.job, option.rollout)}
            for option in plan.rollouts
        ],
        "smallest_cluster": plan.smallest and _entry_json(plan, plan.smallest),
        "batches": plan.batch_arithmetic(),
        "assumptions": list(words.assumptions(plan.workload)),
    }
