"""A question's config as verl wants it, with each model replaced by a folder that holds only its config.json."""

import json
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from verlkit.check.deep.messages import Question


def verl_config(question: Question) -> DictConfig:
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
