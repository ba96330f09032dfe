"""The rules against verl's own validation, dataclasses and batch cutting."""

import random
from collections import Counter
from dataclasses import replace
from functools import cache
from math import ceil
from types import SimpleNamespace

import pytest
import yaml

from tests.rules.support import FSDP, MEGATRON, expanded, faults, job_of
from verlkit.check.rules.algorithm import LEGACY_ESTIMATORS
from verlkit.job.batching import padded_samples
from verlkit.job.build import build_job

pytestmark = pytest.mark.filterwarnings("ignore")
REFUSALS = (AssertionError, NotImplementedError, TypeError, ValueError)
UNTESTED = {"profiler", "qat", "optim", "checkpoint", "turbo_config", "policy_loss", "override_transformer_config"}


class Tree(dict):
    """Stands in for a DictConfig, which takes too long to build thousands of times."""

    __getattr__ = dict.__getitem__


def as_tree(value):
    if not isinstance(value, dict):
        return value
    return Tree({name: as_tree(inner) for name, inner in value.items() if name not in UNTESTED})


def construct(node):
    """verl's dataclass for a section, as Hydra's `instantiate` builds it."""
    from hydra.utils import get_class

    if not isinstance(node, dict) or "_target_" not in node:
        return node
    return get_class(node["_target_"])(**{name: construct(inner) for name, inner in node.items() if name != "_target_"})


def cut(samples, dynamic, micro):
    import torch
    from tensordict import TensorDict
    from verl.utils.tensordict_utils import assign_non_tensor
    from verl.workers.engine.utils import prepare_micro_batches

    if not dynamic:
        batch = TensorDict({"input_ids": torch.zeros(samples, 1)}, batch_size=[samples])
        assign_non_tensor(batch, use_dynamic_bsz=False, micro_batch_size_per_gpu=micro)
        prepare_micro_batches(batch)


def run_verl(job):
    """Everything that verl does with these settings up to its first update, short of building models."""
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
    from verl.utils.config import validate_config

    config = as_tree(job.config.tree)
    del config.critic["model"]  # it would load a tokenizer
    sections, world = config.actor_rollout_ref, config.trainer.nnodes * config.trainer.n_gpus_per_node
    validate_config(config, need_reference_policy(config), need_critic(config))
    actor, rollout = construct(sections.actor), construct(sections.rollout)
    # The bare assertions of ActorRolloutRefWorker.init_model and of the engines, which need devices to reach.
    assert actor.use_dynamic_bsz == rollout.log_prob_use_dynamic_bsz
    assert world % (rollout.tensor_model_parallel_size * rollout.data_parallel_size) == 0
    if actor.strategy == "megatron":
        replica = actor.engine.tensor_model_parallel_size * actor.engine.pipeline_model_parallel_size
    else:
        replica = actor.engine.ulysses_sequence_parallel_size
    assert world % replica == 0
    dp, mini = world // replica, actor.ppo_mini_batch_size * rollout.n
    assert mini % dp == 0
    trainer = SimpleNamespace(config=config, use_critic=need_critic(config), global_steps=1)
    multiple = PPOTrainer._get_required_batch_multiple(trainer, dp)
    padded = ceil(config.data.train_batch_size * rollout.n / multiple) * multiple
    cut(mini // dp, actor.use_dynamic_bsz, actor.ppo_micro_batch_size_per_gpu)
    for section in (sections.rollout, sections.ref)[: 1 + need_reference_policy(config)]:
        assert section.log_prob_use_dynamic_bsz or None in (
            section.log_prob_micro_batch_size,
            section.log_prob_micro_batch_size_per_gpu,
        )
        cut(padded // dp, section.log_prob_use_dynamic_bsz, section.log_prob_micro_batch_size_per_gpu)
    if need_critic(config):
        assert config.critic.ppo_mini_batch_size * rollout.n % (world if actor.strategy != "megatron" else dp) == 0
    return padded, dp


@cache
def composed(engine):
    return job_of(engine)


def job_with(engine, settings):
    """Sets values in a composed tree, since composing takes most of a test's time. No key follows another here."""
    job, tree = composed(engine), dict(composed(engine).config.tree)
    for argument in expanded(settings):
        key, _, text = argument.partition("=")
        node, (*parents, name) = tree, key.split(".")
        for parent in parents:
            node[parent] = node = dict(node[parent])
        node[name] = parsed(text)
    return build_job(job.launch, replace(job.config, tree=tree))


parsed = cache(yaml.safe_load)


def random_launch(rng):
    def rarely(*words):
        return rng.choice(words) if rng.random() < 0.03 else ""

    def micro(key):
        return f"{key}_per_gpu={rng.choice([1, 1, 2, 4])} " + rarely(f"{key}=8", f"{key}_per_gpu=null")

    is_megatron, dynamic, mini = rng.random() < 0.5, rng.random() < 0.4, rng.choice([2, 4, 8, 8, 16])
    words = [
        f"trainer.nnodes={rng.choice([1, 2])} trainer.n_gpus_per_node={rng.choice([2, 4, 4, 8])}",
        f"BATCH={rng.choice([6, 8, 16, 16, 24])} MINI={mini} rollout.n={rng.choice([1, 2, 4, 5])}",
        f"actor.use_dynamic_bsz={dynamic} actor.use_kl_loss={rng.random() < 0.5}",
        micro("actor.ppo_micro_batch_size"),
        *(f"{name}.log_prob_use_dynamic_bsz={dynamic != (rng.random() < 0.03)}" for name in ("rollout", "ref")),
        *(micro(f"{name}.log_prob_micro_batch_size") for name in ("rollout", "ref")),
        rarely("RTP=4", "RTP=8", "RTP=1 RDP=4"),
        rarely("REP=3"),
        rarely("rollout.mode=sync", "rollout.pipeline_model_parallel_size=2", "rollout.moe_tensor_parallel_size=2"),
        rarely("actor.loss_agg_mode=mean", "actor.loss_agg_mode=token-sum"),
        rarely("rollout.temperature=0", "rollout.temperature=0 rollout.val_kwargs.do_sample=True"),
        rarely("model.use_remove_padding=False"),
    ]
    if is_megatron:
        for name, size in {"tensor": rng.choice([1, 2, 4]), "pipeline": rng.choice([1, 1, 2])}.items():
            words += [f"{role}.megatron.{name}_model_parallel_size={size}" for role in ("actor", "ref", "critic")]
        words.append(rarely("actor.megatron.dtype=float32", "actor.megatron.dtype=float16"))
        words.append(rarely("actor.megatron.dynamic_context_parallel=True"))
        replay = "actor.megatron.router_replay.mode"
        words.append(rarely(f"{replay}=r2", f"{replay}=R2 algorithm.rollout_correction.bypass_mode=True"))
    else:
        size = rng.choice([1, 2, 4])
        words += [f"{role}.ulysses_sequence_parallel_size={size}" for role in ("actor", "ref")]
    if rng.random() < 0.2:
        words += ["algorithm.adv_estimator=gae critic.model.path=Qwen/Qwen3-8B", micro("critic.ppo_micro_batch_size")]
        words.append(f"critic.use_dynamic_bsz={dynamic} critic.ppo_mini_batch_size={rng.choice([mini, 8, 32])}")
    return MEGATRON if is_megatron else FSDP, " ".join(words)


def test_random_launches_get_an_error_exactly_when_verl_fails(monkeypatch):
    monkeypatch.setattr("verl.utils.config.omega_conf_to_dataclass", construct)
    rng, seen = random.Random(7), Counter()
    for _ in range(2200):
        launch = random_launch(rng)
        job = job_with(*launch)
        errors = {name for name, severity, _ in faults(job) if severity == "error"}
        try:
            padded, dp = run_verl(job)
        except REFUSALS as refusal:
            assert errors, (launch, refusal)
        else:
            assert not errors, launch
            assert padded_samples(job.batches, dp) == padded
        if len(errors) <= 1:
            seen.update(errors or ["valid"])
    assert len(seen) >= 13, seen
    assert seen["valid"] > 400


def test_the_v1_trainers_fields_serve_every_estimator_but_the_legacy_ones():
    import numpy as np
    import torch
    from verl import DataProto
    from verl.trainer.config import AlgoConfig
    from verl.trainer.ppo.ray_trainer import compute_advantage

    # What PPOTrainer._compute_advantage fetches and adds.
    fields = "response_mask rm_scores rollout_log_probs old_log_probs ref_log_prob values token_level_rewards"
    config, failed = AlgoConfig(gdpo_reward_keys=["score"]), set()
    for name in job_of(FSDP).config.registered("advantage_estimators"):
        data = DataProto.from_dict(
            {field: torch.ones(4, 3) for field in fields.split()}, {"uid": np.array(list("aabb"), dtype=object)}
        )
        try:
            compute_advantage(data, name, config=config)
        except (*REFUSALS, KeyError):
            failed.add(name)
    assert failed == set(LEGACY_ESTIMATORS)


def test_schedules_get_an_error_exactly_when_megatrons_scheduler_fails():
    from verl.utils.megatron.optimizer import get_megatron_optimizer_param_scheduler

    rng, outcomes = random.Random(11), Counter()
    values = {
        "lr_warmup_steps": [-1, 0, 4, 10],
        "lr_warmup_steps_ratio": [0.0, 0.0, 0.5, 1.0],
        "lr_decay_steps": ["null", "null", 0, 4, 50],
        "min_lr": [0.0, 0.0, "0.000001", "0.00001"],
        "lr_warmup_init": [0.0, 0.0, 0.0, "0.00001"],
        "lr_decay_style": ["constant", "cosine", "WSD"],
        "lr_wsd_decay_steps": ["null", 2],
    }
    for _ in range(300):
        steps = rng.choice([5, 10, 100])
        launch = " ".join(f"actor.optim.{name}={rng.choice(options)}" for name, options in values.items())
        job = job_with(MEGATRON, f"{launch} trainer.total_training_steps={steps}")
        optim = construct(job.config.get("actor_rollout_ref.actor.optim") | {"total_training_steps": steps})
        try:
            works = bool(get_megatron_optimizer_param_scheduler(SimpleNamespace(param_groups=[]), optim))
        except AssertionError:
            works = False
        assert works == all(name != "learning-rate" for name, _, _ in faults(job)), (launch, steps)
        outcomes[works] += 1
    assert min(outcomes[True], outcomes[False]) > 20
