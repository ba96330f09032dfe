"""The `enflame` entry of verl's platform registry."""

from contextlib import suppress
from typing import Any

from verl.plugin.platform import PlatformRegistry

from verlkit.platforms.base import DelegatingPlatform
from verlkit.platforms.enflame.device import DEVICE, PLATFORM, VISIBLE_DEVICES, has_torch_gcu, load_gcu, uses_flagcx
from verlkit.platforms.loading import is_requested

SMI_COMMANDS = ("efsmi", "/opt/tops/bin/efsmi")


class EnflamePlatform(DelegatingPlatform):
    device_name = DEVICE
    vendor_name = PLATFORM

    def __init__(self) -> None:
        # verl would only warn, and fail much later for a lack of "GPUs".
        if is_requested(PLATFORM):
            load_gcu()

    @property
    def device_module(self) -> Any:
        return load_gcu()

    def is_available(self) -> bool:
        with suppress(Exception):
            return bool(self.device_module.is_available())
        return False

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        if use_smi_check:  # asks another process, so that this one starts no driver
            return has_torch_gcu() and any(map(self.check_smi_command, SMI_COMMANDS))
        return self.is_available()

    def get_device_capability(self, device_index: int = 0) -> tuple[int | None, int | None]:
        with suppress(Exception):  # verl asks while importing its trainer, also in actors that have no device
            major, minor = self.device_module.get_device_capability(device_index)
            return major, minor
        return None, None

    def communication_backend_name(self) -> str:
        return "flagcx" if uses_flagcx() else "eccl"

    def visible_devices_envvar(self) -> str:
        return VISIBLE_DEVICES

    def ray_noset_envvars(self) -> list[str]:
        return [f"RAY_EXPERIMENTAL_NOSET_{VISIBLE_DEVICES}"]

    def is_ipc_supported(self) -> bool:
        return True

    def rollout_env_vars(self) -> dict[str, str]:
        return {
            "NCCL_CUMEM_ENABLE": "0",
            "TORCH_ECCL_AVOID_RECORD_STREAMS": "1",
            "TORCHGCU_INDUCTOR_ENABLE": "0",
            "TORCHDYNAMO_DISABLE": "1",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        }


# Another package's platform stands. One that loads later replaces this one, as verl's registry allows.
if PlatformRegistry.get(PLATFORM) is None:
    PlatformRegistry.register(platform=PLATFORM)(EnflamePlatform)
