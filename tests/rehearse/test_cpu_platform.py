import subprocess
import sys

import pytest

from tests.support.launching import environment


def test_the_plugin_is_inert_unless_asked_for(tmp_path):
    loads = "import sys, verlkit.platforms.cpu; print([m for m in ('torch', 'verl', 'wrapt') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", loads], env=environment(tmp_path)) == b"[]\n"


def test_verl_finds_it_through_the_entry_point_and_its_shortcuts_change_no_result(tmp_path):
    program = """
import torch, verl.trainer.ppo.v1
from verl.utils.device import get_device_name
from verl.workers.engine import EngineRegistry
assert get_device_name() == "cpu"
for kind in ("language_model", "value_model"):
    for backend in ("fsdp", "fsdp2", "megatron"):
        assert EngineRegistry.get_engine_cls(kind, backend).__name__.startswith("Cpu")
rows = [torch.arange(n) for n in (3, 0, 5)]
for rows in (rows, [row.expand(4, -1) for row in rows]):
    nested = torch.nested.as_nested_tensor(rows, layout=torch.jagged)
    assert type(nested).unbind.__module__ == "verlkit.platforms.cpu.shortcuts"
    assert all(map(torch.equal, nested.unbind(), rows))
    assert all(torch.equal(nested[at], rows[at]) for at in range(-3, 3))
"""
    result = subprocess.run(
        [sys.executable, "-c", program], env=environment(tmp_path, VERL_PLATFORM="cpu"), capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.fixture(scope="module")
def model():
    import torch
    import transformers

    from verlkit.rehearse.architecture import miniature_config

    torch.manual_seed(0)
    return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**miniature_config(None) | {"vocab_size": 12})).eval()


def draw(model, prompts, stop=(), **settings):
    import torch

    from verlkit.platforms.cpu.sampling import Sampling, sample

    return sample(model, prompts, Sampling(**settings), stop, torch.Generator().manual_seed(0))


def next_logits(model, tokens):
    import torch

    return model(torch.tensor([tokens])).logits[0].detach()


def test_log_probabilities_of_a_padded_batch_are_those_of_each_sequence_alone(model):
    prompts = [[1], [2, 3, 4, 5], [6, 7]] * 4
    answers = draw(model, prompts, stop=[3], max_tokens=6, temperature=0.7)
    assert {len(answer.tokens) for answer in answers} > {6}
    for prompt, answer in zip(prompts, answers, strict=True):
        assert 3 not in answer.tokens[:-1]
        expected = (next_logits(model, prompt + answer.tokens)[len(prompt) - 1 : -1] / 0.7).log_softmax(-1)
        assert answer.log_probs == pytest.approx(expected[range(len(expected)), answer.tokens].tolist(), abs=1e-4)


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"top_k": 3}, {"top_p": 0.6}, {}])
def test_it_draws_from_the_tokens_that_the_settings_allow_and_from_all_of_them(model, settings):
    chances, tokens = next_logits(model, [1, 2])[-1].softmax(-1).sort(descending=True)
    within_top_p = int((chances.cumsum(0) < settings.get("top_p", 2)).sum()) + 1
    allowed = 1 if "temperature" in settings else settings.get("top_k", within_top_p)
    drawn = {answer.tokens[0] for answer in draw(model, [[1, 2]] * 2000, max_tokens=1, **settings)}
    assert drawn == set(tokens[:allowed].tolist())


def test_a_sample_of_the_data_holds_the_rarest_source(tmp_path):
    import pyarrow.parquet

    from verlkit.rehearse.toy_data import write_sample

    pyarrow.parquet.write_table(pyarrow.table({"data_source": ["usual"] * 5000 + ["rare"]}), tmp_path / "all.parquet")
    write_sample(str(tmp_path / "all.parquet"), str(tmp_path / "few.parquet"), "train", "data_source")
    assert pyarrow.parquet.read_table(tmp_path / "few.parquet")["data_source"].to_pylist() == ["usual"] * 64 + ["rare"]


def test_a_miniature_takes_the_users_tokenizer_and_chat_template_as_they_are(tmp_path):
    import transformers

    from verlkit.rehearse.materials import Materials
    from verlkit.rehearse.miniature import write_miniature
    from verlkit.specs.model_configs import builtin_config

    words = {word: number for number, word in enumerate(["<end>", "a", "b", "c", "d"])}
    own = transformers.Qwen2Tokenizer(vocab=words, merges=[], eos_token="<end>", unk_token="<end>", pad_token="<end>")
    own.chat_template = "{{ broken"
    own.save_pretrained(tmp_path / "own")
    materials = Materials(str(tmp_path), None, builtin_config("Qwen3-30B-A3B"), str(tmp_path / "own"), None)
    write_miniature(materials, trust_remote_code=False)
    assert transformers.AutoTokenizer.from_pretrained(materials.model_folder).chat_template == "{{ broken"
    config = transformers.AutoConfig.from_pretrained(materials.model_folder)
    assert (config.model_type, config.num_experts, config.vocab_size, config.eos_token_id) == ("qwen3_moe", 4, 6, 0)
