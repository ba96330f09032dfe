"""A real worker imports the plugin before its engine. A rehearsal's forked worker does it the other way round."""

import sys

import pytest

from tests.support.launching import ROOT, run

PLUGIN = "import verlkit_resume"
ENGINE = "import verl.workers.engine"
NO_ENGINE_YET = "assert 'verl.workers.engine' not in sys.modules"
PRINT_LOADERS = """
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager
from verl.utils.checkpoint.megatron_checkpoint_manager import MegatronCheckpointManager
for manager in (FSDPCheckpointManager, MegatronCheckpointManager):
    print("loader:", manager.load_checkpoint.__globals__["__name__"])
"""


@pytest.mark.parametrize("steps", [[PLUGIN, NO_ENGINE_YET, ENGINE], [ENGINE, PLUGIN]], ids=["before", "after"])
def test_both_managers_are_wrapped_whenever_the_plugin_is_imported(steps, tmp_path):
    program = "\n".join(["import sys, verl.workers.engine_workers", *steps, PRINT_LOADERS])
    plugins = ROOT / "src/verlkit/launch/workers"
    result = run([sys.executable, "-c", program], tmp_path, PYTHONPATH=plugins, VERL_PLATFORM="cpu")
    assert result.stdout.count("loader: verlkit_resume") == 2, result.stdout + result.stderr
