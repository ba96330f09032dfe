"""What the CPU and GCU platforms have in common."""

from contextlib import AbstractContextManager, nullcontext

from verl.plugin.platform import PlatformBase


class DelegatingPlatform(PlatformBase):
    """Hands device calls to a `torch.cuda`-like `device_module`, and has no profiler and no CUDA runtime."""

    def current_device(self) -> int | str:
        device: int | str = self.device_module.current_device()
        return device

    def device_count(self) -> int:
        return int(self.device_module.device_count())

    def set_device(self, device_index: int) -> None:
        self.device_module.set_device(device_index)

    def synchronize(self, device_index: int | None = None) -> None:
        self.device_module.synchronize(device_index)

    def manual_seed(self, seed: int) -> None:
        self.device_module.manual_seed(seed)

    def manual_seed_all(self, seed: int) -> None:
        self.device_module.manual_seed_all(seed)

    def empty_cache(self) -> None:
        self.device_module.empty_cache()

    def set_allocator_settings(self, settings: str) -> None:
        if setter := getattr(getattr(self.device_module, "memory", None), "_set_allocator_settings", None):
            setter(settings)

    def ray_resource_name(self) -> str:
        return "GPU"  # verl counts no resource but GPU and NPU

    def nvtx_range(self, msg: str) -> AbstractContextManager[None]:
        return nullcontext()

    def profiler_start(self) -> None:
        pass

    def profiler_stop(self) -> None:
        pass

    def cudart(self) -> None:
        return None


def do_nothing(*args: object, **kwargs: object) -> None:
    pass
