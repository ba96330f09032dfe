"""The platform and its shims, through verl's real registry, on a stand-in torch_gcu."""

import asyncio
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from tests.enflame.support import in_new_process, raised
from verlkit.platforms.enflame.device import add_shims


def write_efsmi(folder, status):
    (folder / "efsmi").write_text(f"#!/bin/sh\nexit {status}\n")
    (folder / "efsmi").chmod(0o755)
    os.environ["PATH"] = str(folder)


@in_new_process(VERL_PLATFORM=" Enflame ")
def test_verl_sees_a_gcu():
    from verl.plugin.platform import get_platform
    from verl.utils import device

    platform = get_platform()
    assert (device.get_device_name(), device.get_vendor()) == ("gcu", "enflame")
    assert device.get_torch_device() is sys.modules["torch"].gcu
    assert device.get_visible_devices_keyword() == "TOPS_VISIBLE_DEVICES"
    assert device.is_support_ipc()
    assert platform.ray_resource_options(0.5) == {"num_gpus": 0.5}
    assert platform.ray_noset_envvars() == ["RAY_EXPERIMENTAL_NOSET_TOPS_VISIBLE_DEVICES"]
    assert platform.rollout_env_vars() == {
        "NCCL_CUMEM_ENABLE": "0",
        "TORCH_ECCL_AVOID_RECORD_STREAMS": "1",
        "TORCHGCU_INDUCTOR_ENABLE": "0",
        "TORCHDYNAMO_DISABLE": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    assert device.get_nccl_backend() == "eccl"
    for value, backend in {"1": "flagcx", "TRUE": "flagcx", "0": "eccl", "yes": "eccl", "": "eccl"}.items():
        os.environ["USE_FLAGCX"] = value
        assert device.get_nccl_backend() == backend, value

    platform.set_device(5)
    platform.manual_seed_all(7)
    device.set_expandable_segments(True)
    assert (device.get_device_id(), platform.device_count(), device.get_device_capability()) == (5, 8, (3, 0))
    assert import_module("torch_gcu").calls == [
        ("manual_seed_all", 7),
        ("_set_allocator_settings", "expandable_segments:True"),
    ]


@in_new_process()
def test_an_actor_without_a_card_can_import_the_trainer():
    import_module("torch_gcu").state.cards = 0
    import_module("verl.trainer.constants_ppo")
    platform = import_module("verl.plugin.platform").get_platform()
    assert platform.get_device_capability() == (None, None)
    assert not platform.is_available()


@in_new_process(VERL_PLATFORM=None)
def test_the_smi_check_starts_no_hardware(tmp_path):
    from verl.plugin.platform import PlatformRegistry, get_platform

    platform = PlatformRegistry.get("enflame")()
    write_efsmi(tmp_path, status=1)
    assert not platform.is_platform_available(use_smi_check=True)
    write_efsmi(tmp_path, status=0)
    assert platform.is_platform_available(use_smi_check=True)
    assert "torch_gcu" not in sys.modules

    assert platform.is_platform_available()
    assert platform.device_module.is_initialized()
    assert get_platform().vendor_name == "enflame"


def import_weight_transfer():
    """Its package insists on vLLM, which this module does not use."""
    package = ModuleType("verl.workers.rollout.vllm_rollout")
    package.__path__ = [str(Path(import_module("verl").__file__).parent / "workers/rollout/vllm_rollout")]
    sys.modules[package.__name__] = package
    return import_module(f"{package.__name__}.bucketed_weight_transfer")


@in_new_process()
def test_verls_weight_transfer_reaches_ipc_collect(tmp_path):
    import torch

    transfer = import_weight_transfer()
    assert transfer.reduce_tensor is sys.modules["torch_gcu"].reduce_tensor

    os.chdir(tmp_path)  # a socket's path is short
    sender = transfer.BucketedWeightSender("ipc://weights", bucket_size_mb=1, use_shm=True)
    receiver = transfer.BucketedWeightReceiver("ipc://weights", torch.device("cpu"), use_shm=True)
    shim, collected, received = torch.gcu.ipc_collect, [], {}
    torch.gcu.ipc_collect = lambda: collected.append(shim())
    with ThreadPoolExecutor() as pool:
        receiving = pool.submit(
            receiver.receive_weights, lambda weights, _: received.update((name, w.tolist()) for name, w in weights)
        )
        asyncio.run(sender.async_send_weights([("bias", torch.arange(3.0))]))
        receiving.result()
    assert received == {"bias": [0, 1, 2]}
    assert collected == [None, None]

    del torch.gcu.ipc_collect  # as the vendor ships it; and the shim is not applied a second time
    assert "ipc_collect" in str(raised(sender._cleanup))


def test_shims_fill_what_is_missing():
    gcu = SimpleNamespace(Stream=type("Stream", (), {"gcu_stream": 7}))
    add_shims(gcu)
    assert gcu.ipc_collect() is None
    assert gcu.Stream().cuda_stream == 7


def test_shims_leave_what_the_vendor_has():
    gcu = SimpleNamespace(Stream=type("Stream", (), {"gcu_stream": 7, "cuda_stream": 8}), ipc_collect=print)
    add_shims(gcu)
    assert gcu.ipc_collect is print
    assert gcu.Stream().cuda_stream == 8


@pytest.mark.parametrize(("use_flagcx", "warnings"), [("0", 0), ("1", 1)])
def test_shims_survive_a_stream_class_written_in_c(monkeypatch, caplog, use_flagcx, warnings):
    with pytest.raises(TypeError, match="immutable"):
        memoryview.cuda_stream = None
    monkeypatch.setenv("USE_FLAGCX", use_flagcx)
    gcu = SimpleNamespace(Stream=memoryview)
    with caplog.at_level(logging.WARNING):
        add_shims(gcu)
    assert gcu.ipc_collect() is None
    assert sum("cuda_stream" in message for message in caplog.messages) == warnings
