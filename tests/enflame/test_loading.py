"""How the plugin loads, and what it leaves in verl's real registries."""

import os
import sys
from importlib import import_module

import pytest

from tests.enflame.support import PLUGIN, in_new_process, raised

RIVAL = """
from verl.plugin.platform import PlatformRegistry
from verl.plugin.platform.platform_cuda import PlatformCUDA

@PlatformRegistry.register(platform="enflame")
class Platform(PlatformCUDA):
    device_name, vendor_name = "gcu", "enflame"

from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

@EngineRegistry.register(model_type="language_model", backend=["fsdp", "fsdp2"], device="gcu", vendor="enflame")
class Engine(FSDPEngineWithLMHead):
    pass
"""


def engine_name(model_type, backend):
    return import_module("verl.workers.engine").EngineRegistry.get_engine_cls(model_type, backend).__name__


def platform():
    return import_module("verl.plugin.platform").get_platform()


def assert_fsdp_engines():
    for backend in ("fsdp", "fsdp2"):
        assert engine_name("language_model", backend) == "FSDPEngineWithLMHead"
        assert engine_name("value_model", backend) == "FSDPEngineWithValueHead"


@in_new_process(VERL_USE_EXTERNAL_MODULES=PLUGIN)
def test_both_routes_at_once_register_five_engines():
    assert_fsdp_engines()
    assert engine_name("language_model", "megatron") == "MegatronEngineWithLMHead"
    engines = import_module("verl.workers.engine").EngineRegistry._engines
    assert sum(("gcu", "enflame") in keys for backends in engines.values() for keys in backends.values()) == 5


@in_new_process(VERL_USE_EXTERNAL_MODULES=PLUGIN, VERL_USE_EXTERNAL_PLUGINS="none")
def test_the_module_route_alone_without_megatron():
    sys.modules.update({name: None for name in sys.modules if name.partition(".")[0] == "megatron"})
    assert_fsdp_engines()
    assert import_module("verl.workers.engine").MegatronEngine is None


@in_new_process()
def test_the_entry_point_alone_imports_no_engine_and_no_driver():
    import_module("verl")
    assert not {"verl.workers.engine", "torch_gcu"} & sys.modules.keys()
    assert platform().device_name == "gcu"


@pytest.mark.parametrize("modules", [f"rival,{PLUGIN}", f"{PLUGIN},rival"])
@in_new_process()
def test_another_packages_entries_win_in_either_order(tmp_path, modules):
    (tmp_path / "rival.py").write_text(RIVAL)
    sys.path.append(str(tmp_path))
    os.environ["VERL_USE_EXTERNAL_MODULES"] = modules
    import_module("verl")
    rival = sys.modules["rival"]
    assert type(platform()) is rival.Platform
    assert engine_name("language_model", "fsdp2") == "Engine"
    assert engine_name("value_model", "fsdp") == "FSDPEngineWithValueHead"

    register_again = rival.EngineRegistry.register("language_model", "fsdp", "gcu", "enflame")
    assert "already" in str(raised(lambda: register_again(rival.Engine)))
    assert engine_name("language_model", "megatron") == "MegatronEngineWithLMHead"


@pytest.mark.parametrize("modules", ["", PLUGIN])
@in_new_process(torch_gcu=False)
def test_a_missing_torch_gcu_is_named(modules):
    os.environ["VERL_USE_EXTERNAL_MODULES"] = modules
    error = raised(lambda: import_module("verl.trainer.main_ppo"))
    assert isinstance(error, RuntimeError), error
    assert "needs torch_gcu" in str(error)


@in_new_process(torch_gcu=False)
def test_a_broken_torch_gcu_shows_its_own_error(tmp_path):
    (tmp_path / "torch_gcu.py").write_text("raise OSError('libtopsrt.so: cannot open shared object file')")
    sys.path.append(str(tmp_path))
    assert "libtopsrt.so" in str(raised(platform))
    del os.environ["VERL_PLATFORM"]
    assert not import_module(f"{PLUGIN}.platform").EnflamePlatform().is_platform_available()


def assert_inert():
    assert "enflame" not in import_module("verl.plugin.platform").PlatformRegistry.registered_names()
    worker = import_module("verl.single_controller.base.worker").Worker
    assert worker._setup_env_cuda_visible_devices.__module__ == worker.__module__
    assert {name for name in sys.modules if name.startswith((PLUGIN, "torch_gcu"))} == {PLUGIN, f"{PLUGIN}.device"}


@in_new_process(torch_gcu=False, VERL_PLATFORM=None)
def test_nothing_changes_on_other_hardware():
    assert_inert()


@in_new_process(VERL_PLATFORM="nvidia")
def test_nothing_changes_when_another_platform_is_asked_for():
    assert_inert()
