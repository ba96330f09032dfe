import subprocess
import sys

import pytest

from verlkit import secret_names
from verlkit.secret_names import is_secret_name

SECRET = """WANDB_API_KEY HF_TOKEN HF_TOKEN_2 RAY_AUTH_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID PGPASSWORD DB_PASS
SK OBS_AK MYSQL_PWD SSHPASS JUDGE_KEY MY_SECRET_VALUE --api-key accessKeyId apikey x-api-key API_KEYS SENTRY_DSN
FEISHU_WEBHOOK_URL +reward.reward_kwargs.sk ++reward.reward_kwargs.api_key +judge.token +judge.credentials.openai
+ray_kwargs.ray_init.runtime_env.env_vars.SWANLAB_API_KEY password pass_word TOKEN_FOR_JUDGE"""
HARMLESS = """max_tokens eos_token_id eos_token pad_token actor_rollout_ref.actor.ppo_max_token_len_per_gpu
data.prompt_key data.reward_fn_key data.image_key PROMPT_KEY TOKENIZERS_PARALLELISM HF_TOKEN_PATH RAY_AUTH_MODE PWD
OLDPWD SSH_AUTH_SOCK TASK BYPASS pass_rate forward_pass calculate_per_token_loss password_file use_auth_token keys
secrets.path.timeout token.max_length distillation.teacher_key distillation.teacher_models.math.key"""


@pytest.mark.parametrize("name", SECRET.split())
def test_a_secret_s_name(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", [*HARMLESS.split(), "", ".", "+"])
def test_another_name(name):
    assert not is_secret_name(name)


def test_it_runs_with_the_standard_library_alone():
    subprocess.run([sys.executable, "-I", "-S", secret_names.__file__], check=True)
