import pytest
from click.testing import CliRunner

from verlkit.cli.main import main


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Runs `verlkit data`, with DATA_ROOT in a scratch folder."""
    monkeypatch.setenv("DATA_ROOT", str(tmp_path / "data"))
    return lambda *words: CliRunner().invoke(main, ["data", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def table(data, tmp_path):
    """Saves a table and prepares it into the same folder. Later options win."""

    def run(name, content, *options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        columns = ["--prompt-column", "question", "--answer-column", "answer"]
        return data("table", tmp_path / name, *columns, "--scorer", "math", "--test-size", 0, "-o", tmp_path, *options)

    return run


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    """One token a word, and a chat template that adds a word for each role."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}"
        "{% if add_generation_prompt %}assistant{% endif %}"
    )
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def verl_dataset(tokenizer_folder, tmp_path, monkeypatch):
    """Loads files with verl's own RLHFDataset."""
    import datasets
    from omegaconf import OmegaConf
    from transformers import AutoTokenizer
    from verl.utils.dataset.rl_dataset import RLHFDataset

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def load(*paths, processor=None, **config):
        config = OmegaConf.create({"filter_overlong_prompts": False, "filter_overlong_prompts_workers": None} | config)
        return RLHFDataset(list(map(str, paths)), AutoTokenizer.from_pretrained(tokenizer_folder), config, processor)

    return load
