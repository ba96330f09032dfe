"""Our composition against Hydra's own."""

import random
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from copy import deepcopy
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import verlkit
from verlkit.errors import InputError
from verlkit.job.compose.interpolation import InterpolationError, Resolver
from verlkit.job.compose.overrides import apply_override, leaves, parse_override
from verlkit.job.compose.renames import _changes
from verlkit.job.launch import Argument
from verlkit.job.load import job_from_arguments
from verlkit.job.release.verl import find_verl

SMALL_TREE = {
    "a": {"n": 1, "none": None, "must": "???", "list": [1, 2], "empty": {}, "inner": {"x": "${..n}", "y": "t"}},
    "b": {"copy": "${oc.select:a.inner,{}}", "n": "${oc.select:a.n,7}", "text": "p/${a.n}", "m": "${oc.select:a.must}"},
}
SMALL_KEYS = """a.n a.none a.must a.list a.list.1 a.empty a.inner a.inner.x a.inner.y a.new a.none.k a.empty.k a.must.k
    b b.copy b.copy.y b.copy.k b.n b.text c c.d""".split()  # noqa: SIM905
VALUES = [
    *(
        "3",
        "1e-6",
        "null",
        "True",
        "None",
        "",
        "'4'",
        "[1,x]",
        "{y:5}",
        "{k:{z:1}}",
        "{copy:{y:2}}",
        "1,2",
        "a b",
        "a=b",
    ),
    *("${a.n}", "x${b.n}", "${a.gone}", "${oc.select:a.gone,[1]}", "${oc.env:ABSENT_VARIABLE,5}", "'\\${a.n}'", "???"),
]


def test_overrides_apply_and_resolve_as_in_hydra():
    generator, parser = random.Random(0), OverridesParser.create()
    for _ in range(500):
        ours, theirs = Resolver(deepcopy(SMALL_TREE), {}, Path()), OmegaConf.create(SMALL_TREE, flags={"struct": True})
        texts = []
        for _ in range(3):
            key, prefix = generator.choice(SMALL_KEYS), generator.choice(["", "", "+", "+", "++", "++", "~"])
            texts.append(text := f"~{key}" if prefix == "~" else f"{prefix}{key}={generator.choice(VALUES)}")
            override = parse_override(Argument(text))
            refusal = override.refusal or apply_override(override, ours).refusal
            try:
                parsed = parser.parse_overrides([text])
                assert not parsed[0].is_sweep_override()
                ConfigLoaderImpl._apply_overrides_to_config(parsed, theirs)
            except Exception:
                assert refusal, texts
                break
            assert (refusal, ours.tree) == (None, OmegaConf.to_container(theirs)), texts
        else:
            try:
                expected = OmegaConf.to_container(theirs, resolve=True)
            except Exception:
                with pytest.raises(InterpolationError):
                    ours.resolve(ours.tree, ())
            else:
                spliced = re.search(r"[x/][{\[]", str(expected))  # how a section reads inside a string is left open
                assert spliced or ours.resolve(ours.tree, ()) == expected, texts


@pytest.mark.parametrize("engine", ["dp", "megatron"])
def test_verls_tree_composes_as_in_hydra(engine):
    generator = random.Random(engine)
    arguments = [
        f"model_engine={engine}",
        "actor_rollout_ref.rollout.name=vllm",
        "reward.reward_model.rollout.name=vllm",
    ]
    for top, section in job_from_arguments(arguments).config.composed.defaults.items():
        for key, value in leaves(top, section):
            if isinstance(value, int | float) and generator.random() < 0.4:
                arguments.append(
                    f"{generator.choice(['', '++'])}{key}={not value if type(value) is bool else value + 1}"
                )
    with initialize_config_dir(str(find_verl().package / "trainer/config"), version_base=None):
        expected = OmegaConf.to_container(compose("ppo_trainer", arguments), resolve=True)
    assert len(arguments) > 100
    assert job_from_arguments(arguments).config.tree == expected


@pytest.mark.parametrize("engine", ["dp", "megatron", "veomni", "torchtitan"])
def test_no_default_counts_as_mistyped(engine):
    tree = job_from_arguments([f"model_engine={engine}"]).config.tree
    written = {type(None): lambda _: "null", str: repr, list: lambda value: str(value).replace("None", "null")}
    arguments = [
        f"{key}={written.get(type(value), str)(value)}"
        for top in tree
        for key, value in leaves(top, tree[top])
        if value != {} and not key.endswith(("rollout.name", "model_engine"))
    ]
    config = job_from_arguments([f"model_engine={engine}", *(f"++{text}" for text in arguments)], strict=False).config
    assert config.composed.mistyped == {}


def test_what_follows_a_mistyped_key_is_unknown_too():
    arguments = ["model_engine=megatron", "actor_rollout_ref.actor.megatron.tensor_model_parallel_size=four"]
    job = job_from_arguments(arguments, strict=False)
    assert job.actor.layout.tp == 1
    assert "actor_rollout_ref.ref.megatron.tensor_model_parallel_size" in job.config.unknown
    with pytest.raises(InputError, match="tensor_model_parallel_size"):
        job_from_arguments(arguments)


def test_names_are_read_from_verls_source():
    config = job_from_arguments([]).config
    assert {"grpo", "gae"} < set(config.registered("advantage_estimators"))
    assert "cispo" in config.registered("loss_modes")
    assert "enable_sleep_mode" in config.composed.verl.fields("RolloutConfig")


def test_every_plain_rename_leads_to_a_key():
    job = job_from_arguments(["model_engine=megatron"])
    keys = {key for top, section in job.config.tree.items() for key, _ in leaves(top, section)}
    assert {change.new for change in _changes() if change.new and "\\" not in change.new} <= keys


def test_without_verl_the_wheel_is_fetched_once(tmp_path):
    """In an environment that has only verlkit's own dependencies, and no pip; a folder stands in for the index."""
    package, index = find_verl().package, tmp_path / "index"
    index.mkdir()
    with zipfile.ZipFile(index / "verl-0.9.1-py3-none-any.whl", "w") as wheel:
        for path in package.rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                wheel.write(path, path.relative_to(package.parent))
        wheel.writestr("verl-0.9.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: verl\nVersion: 0.9.1\n")
        wheel.writestr("verl-0.9.1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    venv.create(tmp_path / "venv", symlinks=True)
    site = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (site / "verlkit").symlink_to(Path(verlkit.__file__).parent)
    for name in ("click", "hydra", "omegaconf", "antlr4", "yaml", "packaging", "tree_sitter", "tree_sitter_bash"):
        (site / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    environment = {"XDG_CACHE_HOME": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": "/dev/null"}
    command = [tmp_path / "venv/bin/python", "-m", "verlkit", "check", "--", "trainer.nnode=1"]

    def run(**variables):
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True, cwd=tmp_path)

    offline, first, second = run(), run(PIP_FIND_LINKS=str(index)), run()
    assert (offline.returncode, "cannot fetch verl 0.9.1" in offline.stderr) == (2, True)
    assert "fetching the verl 0.9.1 wheel" in first.stderr
    assert (second.returncode, second.stderr, second.stdout) == (1, "", first.stdout)
    assert "Did you mean trainer.nnodes?" in second.stdout


def test_checking_imports_neither_verl_nor_torch(launcher):
    code = "from verlkit.cli.main import main\ntry: main()\nfinally: print({'verl', 'torch', 'numpy'} & {*sys.modules})"
    command = [sys.executable, "-c", f"import sys\n{code}", "check", launcher("TRAIN")]
    assert subprocess.run(command, capture_output=True, text=True).stdout.endswith("no errors\nset()\n")
