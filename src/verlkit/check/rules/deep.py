"""What the stack's own libraries say, with `--deep`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from verlkit.check.rule import Fault, Skipped, Target
from verlkit.check.script_rule import DEEP_RULES, script_rule
from verlkit.job.view import Job

if TYPE_CHECKING:
    from verlkit.check.deep.session import Session


@script_rule("library-refusal", among=DEEP_RULES)
def library_refusal(job: Job, target: Target, session: "Session") -> Iterator[Fault | Skipped]:
    """The config code of verl, vLLM, vLLM-Ascend, Megatron-Bridge or megatron-core refuses the launch.

    The message is the library's own. A library stops at its first refusal, so check again after each change.
    Only [`verlkit check --deep`](check.md#asking-the-libraries) runs this rule.
    """
    from verlkit.check.deep.examine import examine  # a plain check does not pay for the import

    return examine(job, target, session)
