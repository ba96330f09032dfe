"""A question's config as verl wants it, and verl's `validate_config`."""

import json
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from verlkit.check.deep.messages import Answer, Question
from verlkit.check.deep.process.verdict import attempt


def verl_config(question: Question) -> DictConfig:
    """Each model becomes a folder, in the current one, that holds only its config.json."""
    config = OmegaConf.create(question.config)
    for section, model in question.models.items():
        folder = Path(section).resolve()
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(model))
        replacements = {
            "path": str(folder),
            "hf_config_path": None,
            "tokenizer_path": None,
            "load_tokenizer": False,
            "custom_chat_template": None,
            # These would copy the model, and run the user's code.
            "use_shm": False,
            "external_lib": None,
            "trust_remote_code": False,
        }
        for name, value in replacements.items():
            OmegaConf.update(config, f"{section}.{name}", value)
    OmegaConf.set_struct(config, True)
    return config


def validation(question: Question) -> list[Answer]:
    return [attempt("config", partial(_validate, question))] if question.validates else []


def _validate(question: Question) -> None:
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    config = verl_config(question)
    validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
