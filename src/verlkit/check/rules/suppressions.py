"""Comments that switch rules off."""

from collections.abc import Iterator, Sequence

from verlkit.check.registry import rule_names
from verlkit.check.rule import Fault
from verlkit.check.script_rule import script_rule
from verlkit.check.suppression import suppressions
from verlkit.job.capture.launcher import Capture
from verlkit.job.compose.suggestions import nearest
from verlkit.job.launch import Origin
from verlkit.job.view import Job


@script_rule("unknown-suppression", "warning")
def unknown_suppression(capture: Capture, jobs: Sequence[Job]) -> Iterator[Fault]:
    """A `# verlkit: ignore[...]` comment names rules that exist."""
    for path, script in capture.scripts.items():
        for comment in suppressions(script):
            if comment.rule not in rule_names():
                meant = nearest(comment.rule, rule_names(), 0.6)
                fix = f"did you mean {meant}?" if meant else "use the name that a finding shows in brackets"
                yield Fault(f"no rule is called {comment.rule}", fix, origin=Origin(path, comment.line))
