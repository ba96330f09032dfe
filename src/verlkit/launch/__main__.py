"""Where `recipes/lib/launch.sh` hands over: NAME=VALUE settings, then `--`, then the trainer's arguments."""

import os
import sys
from collections.abc import Callable

from verlkit.errors import VerlkitError
from verlkit.launch.log import Terminal
from verlkit.launch.preflight import has_verlkit
from verlkit.launch.processes import Interrupted, raise_on_signals
from verlkit.launch.request import Request, read_hand_over
from verlkit.launch.supervisor import launch


def run(work: Callable[[Terminal], int]) -> None:
    """Does the work of a launch and exits with its status. A failure becomes one message."""
    terminal = Terminal(output=sys.stdout.fileno(), errors=sys.stderr.fileno())
    raise_on_signals()
    try:
        status = work(terminal)
    except Interrupted as interruption:
        status = interruption.exit_status
    except (VerlkitError, OSError) as error:
        terminal.say(f"error: {error}")
        status = getattr(error, "exit_status", VerlkitError.exit_status)
    sys.exit(status)


def _become_rehearsal(request: Request) -> None:
    """A rehearsal needs all of verlkit, so the installed one takes over from a copy."""
    if not has_verlkit(request.python):
        raise VerlkitError(
            f"DEVICE=cpu needs verlkit, which {request.python} lacks. "
            "In a clone of verlkit run 'make setup', then set PYTHON to its .venv/bin/python."
        )
    os.execvp(request.python, [request.python, "-m", "verlkit.cli.on_cpu", "launch", "--", *sys.argv[1:]])


def _launch_from_hand_over(terminal: Terminal) -> int:
    request = read_hand_over(sys.argv[1:])
    if request.device == "cpu":
        _become_rehearsal(request)
    return launch(request, terminal)


def main() -> None:
    run(_launch_from_hand_over)


if __name__ == "__main__":
    main()
