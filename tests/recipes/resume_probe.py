"""Saves and resumes a real Megatron optimizer through verl's checkpoint manager, as one rank on a CPU.

It is a program, since running Megatron on a CPU patches torch. It reads cases as JSON and writes, for each, how far
the resumed run ends from one that was never stopped.
"""

import ast
import json
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from megatron.core import optimizer as optimizers
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import distrib_optimizer, optimizer_config
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import MegatronModule
from omegaconf import OmegaConf
from transformers import PretrainedConfig
from verl.trainer.config import CheckpointConfig
from verl.utils.checkpoint.megatron_checkpoint_manager import MegatronCheckpointManager

from verlkit.platforms.cpu.megatron import cuda

PARTS = ["model", "optimizer", "extra"]
SAVED_STEP = 3
LAST_STEP = 5
MEGATRONS_LOADER = distrib_optimizer.DistributedOptimizer.load_state_dict
VERLS_OWN_LOAD = MegatronCheckpointManager.load_checkpoint


class FusedAdam(torch.optim.Optimizer):
    """Stands in for Transformer Engine's, which counts the steps in each group."""

    def __init__(self, params, lr, betas, eps, **_):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            group["step"] = group.get("step", 0) + 1
            first, second = group["betas"]
            for weight in group["params"]:
                state = self.state[weight]
                mean = state.setdefault("exp_avg", torch.zeros_like(weight))
                square = state.setdefault("exp_avg_sq", torch.zeros_like(weight))
                mean.lerp_(weight.grad, 1 - first)
                square.lerp_(weight.grad**2, 1 - second)
                spread = (square / (1 - second ** group["step"])).sqrt() + group["eps"]
                weight -= group["lr"] * mean / (1 - first ** group["step"]) / spread


class Model(MegatronModule):
    def __init__(self, config):
        super().__init__(config)
        self.dense = torch.nn.Linear(16, 16, dtype=torch.bfloat16)
        self.expert = torch.nn.Linear(16, 16, dtype=torch.bfloat16)
        for weight in self.expert.parameters():
            weight.allreduce = False  # so it gets the second optimizer of the chain


class Bridge:
    """Stands in for the conversion to Hugging Face weights."""

    def save_weights(self, models, weights_path):
        torch.save(models[0].state_dict(), Path(weights_path, "weights.pt"))

    def load_weights(self, models, weights_path):
        models[0].load_state_dict(torch.load(Path(weights_path, "weights.pt")))


class Trainer:
    def __init__(self, case, load_contents=PARTS):
        torch.manual_seed(0)
        config = TransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=1, bf16=True)
        wrapping = DistributedDataParallelConfig(use_distributed_optimizer=True, grad_reduce_in_fp32=True)
        self.model = DistributedDataParallel(config, wrapping, Model(config))
        settings = optimizers.OptimizerConfig(
            lr=0.1, min_lr=0, bf16=True, clip_grad=0, use_distributed_optimizer=True, **case.get("optimizer", {})
        )
        self.optimizer = optimizers.get_megatron_optimizer(settings, [self.model])
        self.schedule = OptimizerParamScheduler(
            self.optimizer, 0, 0.1, 0, 1, 10, "cosine", 0, 0, 10, "constant", False, override_opt_param_scheduler=True
        )
        formats = {
            "dist_ckpt_optim_fully_reshardable": case.get("fully_reshardable", False),
            "distrib_optim_fully_reshardable_mem_efficient": False,
        }
        self.manager = MegatronCheckpointManager(
            config=OmegaConf.create({"model": {"path": "none"}, "megatron": formats}),
            checkpoint_config=CheckpointConfig(save_contents=PARTS, load_contents=load_contents),
            model_config=None,
            transformer_config=config,
            role="actor",
            model=[self.model],
            arch="none",
            hf_config=PretrainedConfig(),
            param_dtype=torch.bfloat16,
            share_embeddings_and_output_weights=False,
            processing_class=None,
            optimizer=self.optimizer,
            optimizer_scheduler=self.schedule,
            use_distributed_optimizer=True,
            bridge=Bridge(),
        )

    def train(self, steps):
        for step in steps:
            generator = torch.Generator().manual_seed(step)
            for weight in self.model.parameters():
                weight.main_grad.copy_(torch.randn(weight.shape, generator=generator))
            self.optimizer.step()
            self.schedule.step(1)

    def weights(self):
        return torch.cat([weight.detach().float().flatten() for weight in self.model.parameters()])


def refusing_loader(optimizer, state):
    """Stands in for MindSpeed's where that is not installed."""
    if "param_state" in state:
        raise NotImplementedError(f"Unknown sharding_type: {state['param_state_sharding_type']}")
    MEGATRONS_LOADER(optimizer, state)


def loader_in(file):
    """MindSpeed's own function, from a module some of whose imports need an NPU."""
    names = {"__name__": "mindspeed_loader"}
    for statement in ast.parse(Path(file).read_text()).body:
        with suppress(ImportError):
            exec(compile(ast.Module([statement], []), file, "exec"), names)
    return names["dist_optim_load_state_dict"]


def resume(case, load_with_plugin):
    unbroken = Trainer(case)
    base = unbroken.weights()
    unbroken.train(range(SAVED_STEP))
    saved = unbroken.weights()
    loader = loader_in(case["mindspeed"]) if case.get("mindspeed") else refusing_loader
    load = load_with_plugin if case["plugin"] else VERLS_OWN_LOAD
    with (
        TemporaryDirectory() as folder,
        patch.object(distrib_optimizer.DistributedOptimizer, "load_state_dict", loader),
    ):
        unbroken.manager.save_checkpoint(folder, global_step=SAVED_STEP)
        resumed = Trainer(case, case.get("load_contents", PARTS))
        try:
            load(resumed.manager, folder)
        except NotImplementedError as error:
            return {"error": str(error)}
    loaded = resumed.weights()
    has_moments = any(wrapper.optimizer.state for wrapper in resumed.optimizer.chained_optimizers)
    unbroken.train(range(SAVED_STEP, LAST_STEP))
    resumed.train([SAVED_STEP])
    updated = resumed.weights()
    resumed.train(range(SAVED_STEP + 1, LAST_STEP))
    return {
        "has_moments": has_moments,
        "saved_from_base": (saved - base).abs().max().item(),
        "loaded_from_saved": (loaded - saved).abs().max().item(),
        "updated_from_base": (updated - base).abs().max().item(),
        "last_from_unbroken": (resumed.weights() - unbroken.weights()).abs().max().item(),
    }


def pretend_to_have_a_device():
    cuda.redirect_to_cpu()
    optimizers.Adam = distrib_optimizer.Adam = FusedAdam
    optimizers.USING_PYTORCH_OPTIMIZER = False
    optimizer_config.is_te_min_version = lambda _: True
    distrib_optimizer.HAVE_APEX_OR_TE = distrib_optimizer.USING_TE_OPTIMIZER = True
    # The CPU optimizer moves only those weights to the host that it finds on the device.
    torch.Tensor.is_cuda = property(lambda tensor: tensor._base is not None)
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    tensor_parallel.model_parallel_cuda_manual_seed(1)


if __name__ == "__main__":
    pretend_to_have_a_device()
    import verlkit_resume  # noqa: F401

    cases = json.loads(sys.argv[1])
    results = {name: resume(case, MegatronCheckpointManager.load_checkpoint) for name, case in cases.items()}
    Path(sys.argv[2]).write_text(json.dumps(results))
