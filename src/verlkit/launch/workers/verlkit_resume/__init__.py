"""Runs inside verl's training workers when a run resumes. Ray brings it to every node, so it imports no verlkit.

A resumed optimizer should have the checkpoint's progress and this launch's settings. Left alone, verl 0.9.1:
- takes the learning rate and the other settings from the checkpoint, while it prints the new ones;
- starts Megatron's schedule again from its first step;
- loses Adam's step count under Megatron wherever torch's own Adam is at work, as with the CPU optimizer.
"""

import sys
from functools import wraps
from typing import Any

_MANAGERS = {
    "verl.utils.checkpoint.fsdp_checkpoint_manager": "FSDPCheckpointManager",
    "verl.utils.checkpoint.megatron_checkpoint_manager": "MegatronCheckpointManager",
}
_SETTINGS = ("initial_lr", "max_lr", "min_lr", "weight_decay", "betas", "eps", "momentum")


def _parameter_groups(optimizer: Any) -> list[dict[str, Any]]:
    return [group for inner in _torch_optimizers(optimizer) for group in inner.param_groups]


def _torch_optimizers(optimizer: Any) -> list[Any]:
    """Megatron chains one wrapper for the dense weights and one for the experts. A wrapper may be empty."""
    if hasattr(optimizer, "chained_optimizers"):
        return [inner for wrapper in optimizer.chained_optimizers for inner in _torch_optimizers(wrapper)]
    inner = getattr(optimizer, "optimizer", optimizer)
    return [] if inner is None else [inner]


def restore_step_counts(optimizer: Any) -> None:
    """Megatron saves the count with each group, and then loads the weights' own counts from the new process."""
    for inner in _torch_optimizers(optimizer):
        for group in inner.param_groups:
            for weight in group["params"]:
                state = inner.state.get(weight, {})
                if "step" in group and hasattr(state.get("step"), "new_tensor"):
                    state["step"] = state["step"].new_tensor(float(group["step"]))


def _load_with_new_settings(load: Any) -> Any:
    @wraps(load)
    def load_checkpoint(manager: Any, *args: Any, **kwargs: Any) -> None:
        optimizer, schedule = manager.optimizer, manager.lr_scheduler
        if optimizer is None or schedule is None:
            load(manager, *args, **kwargs)
            return
        settings = [{key: group[key] for key in _SETTINGS if key in group} for group in _parameter_groups(optimizer)]
        is_megatron = hasattr(schedule, "override_opt_param_scheduler")
        # Whoever asks verl for the checkpoint's schedule gets its learning rate too.
        keeps_saved_settings = is_megatron and not schedule.override_opt_param_scheduler
        if is_megatron:
            # With the schedule's own override on, this loads its position and nothing else.
            manager.use_checkpoint_opt_param_scheduler = True
        load(manager, *args, **kwargs)
        if not keeps_saved_settings:
            for group, own_settings in zip(_parameter_groups(optimizer), settings, strict=True):
                group.update(own_settings)
        # A step of no length gives each group the rate of this position.
        if is_megatron:
            restore_step_counts(optimizer)
            schedule.step(0)
        else:
            schedule.base_lrs = [own_settings["initial_lr"] for own_settings in settings]
            schedule.last_epoch -= 1
            schedule.step()

    return load_checkpoint


# Only where verl has imported them: MindSpeed must be imported before Megatron, and most processes need neither.
for _module_name, _class_name in _MANAGERS.items():
    if _module_name in sys.modules:
        _manager_class = getattr(sys.modules[_module_name], _class_name)
        _manager_class.load_checkpoint = _load_with_new_settings(_manager_class.load_checkpoint)
