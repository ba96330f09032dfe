"""Adam's step count under Megatron's own CPU optimizer, which a rehearsal leaves out."""

import sys

from tests.support.launching import ROOT, run

# As Megatron loads it: a dummy step makes the state, the groups get the saved count, and the weights keep their own.
RESUME = """
import torch
from megatron.core.optimizer.cpu_offloading import HybridDeviceOptimizer
from verlkit.platforms.cpu.megatron.cuda import redirect_to_cpu
from verlkit_resume import restore_step_counts

redirect_to_cpu()
weights = [torch.nn.Parameter(torch.ones(3)) for _ in range(2)]
optimizer = HybridDeviceOptimizer(weights, cpu_optimizer_cls=torch.optim.AdamW, gpu_optimizer_cls=torch.optim.AdamW)
optimizer._set_sub_optimizer_grads = lambda: None  # the gradients are on the host already
for inner in optimizer.cpu_optimizers:
    inner._optimizer_step_post_hooks.clear()  # and so are the weights
optimizer.dummy_step()
state = optimizer.state_dict()
state["param_groups"][0]["step"] = 70
optimizer.load_state_dict(state)
for inner in optimizer.cpu_optimizers:
    inner._optimizer_step_post_hooks.clear()

restore_step_counts(optimizer)
optimizer.dummy_step()
print([int(state["step"]) for inner in optimizer.cpu_optimizers for state in inner.state.values()])
"""


def test_the_count_goes_on_in_the_optimizers_that_do_the_work(tmp_path):
    result = run([sys.executable, "-c", RESUME], tmp_path, PYTHONPATH=ROOT / "src/verlkit/launch/workers")
    assert result.stdout.splitlines()[-1:] == ["[71, 71]"], result.stderr
