"""A job's memory table and any faster settings, for a README."""

from collections.abc import Iterator

from verlkit.job.view import Job
from verlkit.plan import tables, words
from verlkit.plan.report import Plan, make_plan
from verlkit.specs.devices import Device
from verlkit.specs.stacks import Stack
from verlkit.tables import markdown_table

WORTH_CHANGING = 0.9  # of the launcher's step time


def memory_section(job: Job, device: Device, stack: Stack | None = None) -> str:
    return plan_markdown(make_plan(job, device, stack, top=1))


def plan_markdown(plan: Plan) -> str:
    return "\n\n".join(_paragraphs(plan))


def _paragraphs(plan: Plan) -> Iterator[str]:
    yield from (f"Cannot run as it is: {problem}." for problem in plan.problems)
    yield from (f"Approximate: {doubt}." for doubt in plan.workload.doubts)
    if plan.current:
        result = plan.current.estimate
        yield (
            f"GiB for each device of {words.cluster_size(plan.workload)}, *estimated* by `verlkit plan` with every "
            "sequence at its full length."
        )
        yield markdown_table(*tables.phase_table(result), figures=True)
        yield "\n".join(f"- {line}" for line in (tables.verdict_sentence(result), *tables.other_sizes(result)))
    fits = plan.current and plan.current.estimate.fits
    best = next(iter(plan.alternatives), plan.smallest)
    if best is None or (fits and plan.relative_time(best) > WORTH_CHANGING):
        yield f"The planner finds no {'settings that are clearly faster' if fits else 'layout that fits'}."
        return
    gain = f"are faster, at {plan.relative_time(best):.0%} of the step time" if fits else "fit"
    yield (
        f"These settings {gain} (*estimated*, not run): {words.training_layout(best.workload)} on "
        f"{words.cluster_size(best.workload)}; {words.memory_settings(best.workload)}; "
        f"rollout {words.rollout_layout(best.workload.rollout)}."
    )
    yield f"```bash\n{words.to_paste(best.overrides)}\n```"
