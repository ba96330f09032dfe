"""Whether a checkpoint is whole, judged on files that the real libraries wrote, and on the stand-in's."""

import json
import os
import pickle
import re

import pytest

from tests.support import stand_in_checkpoint
from tests.support.launching import released_run
from verlkit.launch import checkpoint_files, removal
from verlkit.launch.checkpoints import CheckpointFolder
from verlkit.launch.config import TrainerConfig

ACTOR = "actor_rollout_ref.actor"
NOT_LOADED = re.compile(r"tokenizer|chat_template|generation_config|transformer_config")


def folder_of(path, strategy, **settings):
    return CheckpointFolder(path, TrainerConfig({f"{ACTOR}.strategy": strategy, **settings}))


def assert_every_loss_is_seen(folder, ignored=NOT_LOADED):
    [checkpoint] = folder.checkpoints()
    (folder.path / stand_in_checkpoint.TRACKER).unlink(missing_ok=True)
    assert folder.fault(checkpoint, "save") is None
    files = [file for file in checkpoint.path.rglob("*") if file.is_file()]
    assert set(removal.verl_files(checkpoint.path, saves_hugging_face=True)) == set(files)
    for file in files:
        name = file.relative_to(checkpoint.path).as_posix()
        if ignored.search(name):
            continue
        content, times = file.read_bytes(), file.stat()
        for size in (len(content.rstrip(b"\n")) - 1, len(content) // 2, 0):
            os.truncate(file, size)
            assert folder.fault(checkpoint, "save") == f"{name} is cut short"
        file.unlink()
        assert folder.fault(checkpoint, "save") == f"{name} is missing"
        file.write_bytes(content)
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


def test_a_real_megatron_checkpoint(tmp_path):
    assert_every_loss_is_seen(folder_of(released_run(tmp_path) / "checkpoints", "megatron"))


def test_the_stand_in_writes_the_files_of_a_real_megatron_checkpoint(tmp_path):
    def names(checkpoint):
        files = (file.relative_to(checkpoint).as_posix() for file in checkpoint.rglob("*") if file.is_file())
        return {re.sub(r"\d+_\d+", "N", name) for name in files if not NOT_LOADED.search(name)}

    real = released_run(tmp_path) / "checkpoints/global_step_2"
    assert names(stand_in_checkpoint.save(tmp_path / "stand-in", 2)) == names(real)


def test_megatron_with_lora_and_a_critic(tmp_path):
    stand_in_checkpoint.save(tmp_path, 1, is_lora=True, roles=("actor", "critic"))
    folder = folder_of(tmp_path, "megatron", **{"critic.strategy": "megatron", "algorithm.adv_estimator": "gae"})
    assert_every_loss_is_seen(folder, re.compile("huggingface|transformer_config"))  # the adapter's shards are loaded


@pytest.mark.parametrize("name", ["model.safetensors-0000{}-of-00002.safetensors", "layers-{}.safetensors"])
def test_megatron_with_weight_files_that_are_named_as_the_base_models_are(tmp_path, name):
    weights = stand_in_checkpoint.save(tmp_path, 1) / "actor/model/huggingface"
    (weights / "model.safetensors").unlink()
    index = {"weight_map": {f"weight{number}": name.format(number) for number in (1, 2)}}
    files = dict.fromkeys(index["weight_map"].values(), stand_in_checkpoint.safetensors())
    stand_in_checkpoint.write(weights, files | {"model.safetensors.index.json": json.dumps(index).encode()})
    assert_every_loss_is_seen(folder_of(tmp_path, "megatron"), re.compile("transformer_config|index"))


def test_the_scratch_files_of_a_killed_save_are_verls(tmp_path):
    scratch = [".tmpo4lnd0", "model.layers.0.mlp.down_proj.weight.safetensors"]
    stand_in_checkpoint.write(tmp_path / "actor/model/huggingface", dict.fromkeys([*scratch, "int4.safetensors"], b""))
    assert sorted(file.name for file in removal.verl_files(tmp_path, saves_hugging_face=False)) == scratch


def test_fsdp_with_real_torch_files_and_numbered_hugging_face_weights(tmp_path):
    import torch
    from transformers import Qwen2Config, Qwen2ForCausalLM

    checkpoint = stand_in_checkpoint.save(tmp_path, 1, engine="fsdp", ranks=3)
    config = Qwen2Config(hidden_size=32, intermediate_size=32, num_hidden_layers=1, vocab_size=99)
    Qwen2ForCausalLM(config).save_pretrained(checkpoint / "actor/huggingface", max_shard_size="20KB")
    for file in (*checkpoint.glob("actor/*.pt"), checkpoint / "data.pt"):
        torch.save({"weight": torch.ones(1000)}, file)
    contents = {f"{ACTOR}.checkpoint.save_contents": ["model", "optimizer", "extra", "hf_model"]}
    folder = folder_of(tmp_path, "fsdp2", **contents)
    assert_every_loss_is_seen(folder, re.compile("generation_config|index"))
    (checkpoint / "actor/huggingface/model.safetensors.index.json").unlink()
    max(checkpoint.glob("actor/huggingface/model-*")).unlink()
    assert "lacks some of its numbered weight files" in folder.fault(folder.checkpoints()[0], "save")


def test_only_the_parts_that_are_loaded_must_be_there(tmp_path):
    stand_in_checkpoint.save(tmp_path, 1, engine="fsdp", contents=["model"])
    everything = folder_of(tmp_path, "fsdp")
    weights_only = folder_of(tmp_path, "fsdp", **{f"{ACTOR}.checkpoint.load_contents": ["model"]})
    [checkpoint] = everything.checkpoints()
    assert everything.fault(checkpoint, "load") == "actor/optim_world_size_4_rank_0.pt is missing"
    assert weights_only.fault(checkpoint, "load") is None


def test_an_asynchronous_trainers_checkpoint_needs_its_queue(tmp_path):
    checkpoint = stand_in_checkpoint.save(tmp_path, 2)
    (tmp_path / stand_in_checkpoint.TRACKER).write_text("1")
    folder = folder_of(tmp_path, "megatron", **{"trainer.v1.trainer_mode": "colocate_async"})
    assert folder.fault(folder.checkpoints()[0], "load") == "transfer_queue is missing"
    (checkpoint / "transfer_queue").mkdir()
    assert folder.fault(folder.checkpoints()[0], "load") is None


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_another_engines_checkpoint_is_judged_by_the_formats_in_it(tmp_path):
    import torch
    import torch.distributed.checkpoint as distributed

    distributed.save({"weight": torch.ones(1000)}, checkpoint_id=tmp_path / "global_step_1/actor/step-1")
    torch.save({}, tmp_path / "global_step_1/data.pt")
    assert_every_loss_is_seen(folder_of(tmp_path, "torchtitan"), re.compile("metadata"))


def test_reading_a_checkpoint_runs_none_of_its_code(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / ".metadata").write_bytes(pickle.dumps(Runs()))
    with pytest.raises(checkpoint_files.NotWhole):
        checkpoint_files.check_distributed_checkpoint(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [[], {"world_size": "8"}, {"world_size": 0}])
def test_a_description_of_another_shape_is_damage(tmp_path, content):
    checkpoint = stand_in_checkpoint.save(tmp_path, 1, engine="fsdp")
    (checkpoint / "actor/fsdp_config.json").write_text(json.dumps(content))
    folder = folder_of(tmp_path, "fsdp")
    assert folder.fault(folder.checkpoints()[0], "load") == "actor/fsdp_config.json is damaged"
