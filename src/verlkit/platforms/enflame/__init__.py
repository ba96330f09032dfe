"""verl on Enflame GCUs. Inert unless VERL_PLATFORM=enflame, or that is unset and torch_gcu is installed."""

from verlkit.platforms.enflame.device import PLATFORM, has_torch_gcu
from verlkit.platforms.loading import import_after, is_requested, requested_platform


def activate() -> None:
    # Only the first runs during `import verl`, which hides errors. It touches nothing of the vendor's.
    import_after("verl.plugin.platform", f"{__name__}.platform")
    import_after("verl.workers.engine", f"{__name__}.engines")
    import_after("verl.single_controller.base.worker", f"{__name__}.workers")
    import_after("verl.workers.rollout.vllm_rollout.bucketed_weight_transfer", f"{__name__}.weight_transfer")


if is_requested(PLATFORM) or (not requested_platform() and has_torch_gcu()):
    activate()
