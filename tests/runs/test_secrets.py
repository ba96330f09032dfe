"""Secrets go and diagnostic text stays, for sanitize, publish and check alike. Every key is made up at run time."""

import os
import random
import re
import stat
import string
import uuid
from pathlib import Path

import pytest

from tests.runs.keys import HEX, characters, key_of_any_shape, random_key, survives
from tests.runs.logs import PREFIX, launched, save, steps, verlkit
from tests.runs.test_sanitize import KEPT, sanitized
from tests.test_secret_names import SECRET as SECRET_NAMES
from verlkit.credentials.find import find_secrets, without
from verlkit.job.secrets import Secrets
from verlkit.runs import logfile, sanitize
from verlkit.runs.secret_scan import remove_secrets

HERE = Path(__file__).parent
# A password that looks like a word stands at each {}, so only its place can give it away.
PASSWORD_FORMS = (HERE / "password_forms.txt").read_text(encoding="utf-8").splitlines()
# <hex40> and the like stand for that many random hexadecimal digits.
DIAGNOSTICS = (HERE / "diagnostics.txt").read_text(encoding="utf-8").splitlines()

BEFORE = ["", " ", "=", "='", '="', ": ", "('", '["', " -k=", " --x ", "\t", "\\n", "\x1b[33m", "?v=", "是", ":-", "/"]
AFTER = ["", " ", "'", '"', "')", ",", ";", ".", "}", "\\n", "\x1b[0m", "&a=1", "。", " \\", "\r"]
WORDS = "export using judge client connect with value login got error retry config OBS init the my 配置 api".split()  # noqa: SIM905


def password(rng):
    return f"{rng.choice(['Winter', 'Huawei', 'dragon'])}{rng.randrange(1000, 9999)}"


def with_fresh_ids(line, rng):
    line = line.replace("<uuid>", str(uuid.UUID(bytes=rng.randbytes(16))))
    return re.sub(r"<hex(\d+)>", lambda length: characters(rng, HEX, int(length[1])), line)


def random_context(rng, key):
    words = [*rng.sample(WORDS, rng.randrange(4)), characters(rng, string.ascii_letters, rng.randrange(3, 9))]
    before = rng.choice(BEFORE)
    lead = " ".join(words) if before else ""
    return f"{rng.choice(['', PREFIX, '+ '])}{lead}{before}{key}{rng.choice(AFTER)}"


@pytest.mark.parametrize("seed", range(5))
def test_no_random_key_survives_in_any_context(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(logfile, "BLOCK_BYTES", rng.choice([300, 1 << 16]))
    keys = [key_of_any_shape(rng) for _ in range(400)]
    lines = [random_context(rng, key) for key in keys]

    result = sanitized(tmp_path, "\n".join(lines))
    assert [line for key, line in zip(keys, lines, strict=True) if survives(key, result)] == []
    assert [line for key, line in zip(keys, lines, strict=True) if survives(key, Secrets().hide(line))] == []
    assert sanitized(tmp_path, result) == result


@pytest.mark.parametrize("form", PASSWORD_FORMS)
def test_a_password_goes_where_its_place_gives_it_away(form):
    word = password(random.Random(form))
    line = form.replace("{}", word).replace("<newline>", "\n")
    cleared, _ = remove_secrets(line.encode())
    assert word.encode() not in cleared
    assert remove_secrets(cleared)[0] == cleared
    assert Secrets().hide_values(line) == cleared.decode()


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_the_value_of_every_secret_name_goes(name):
    assert remove_secrets(f"{name}=sesame".encode())[0] == f"{name}=<secret>".encode()


@pytest.mark.parametrize("seed", range(10))
def test_diagnostic_text_stays(tmp_path, seed):
    rng = random.Random(seed)
    lines = [with_fresh_ids(line, rng) for line in DIAGNOSTICS]
    assert sanitized(tmp_path, "\n".join(lines)).split("\n") == lines
    assert [line for line in (*lines, *KEPT.splitlines()) if find_secrets(line.encode())] == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("+ wandb login --host=https://wandb.example.cn <hex40>", "+ wandb login --host=https://<host-1> <secret>"),
        ("+ obsutil config -i=<hex20> -k=<hex40>", "+ obsutil config -i=<secret> -k=<secret>"),
        ("mox.file.set_auth(ak='<hex20>', sk='<hex40>')", "mox.file.set_auth(ak='<secret>', sk='<secret>')"),
        ("api.login('ms-<uuid>')", "api.login('<secret>')"),
        ("export http_proxy=z00812345:Winter2024!@10.1.1.1:8080", "export http_proxy=<secret>@<ip-1>:8080"),
        ("passphrase: correct horse battery staple", "passphrase: <secret>"),
        ("NPU 29.10.20.3 link down", "NPU <ip-1> link down"),
        ("net fd12:3456:789a::/48", "net <ip-1>/48"),
        ("[zhangsan@ascendbox verl]$ ls", "[<user-1>@<host-1> verl]$ ls"),
        ("/data/exp=1/zhangsan/ckpt", "<path-1>"),
        ("/data/lr=1e-6,bs=8/zhangsan/a.pt=5", "<path-1>/a.pt=5"),
        ("'/data/My Drive/张三 实验/ckpt'", "'<path-1>'"),
        ("cd /data/My Drive/zhangsan now", "cd <path-1> now"),
        ("cd /data/my\\ runs/zhangsan now", "cd <path-1> now"),
        ("/data/<hex32>/zhangsan/a.log", "<path-1>/a.log"),
        ("/mnt/sfs turbo/zhangsan/run/a.log", "<path-1>/a.log"),
        ("D:\\work\\zhangsan\\a.log", "<path-1>\\a.log"),
        ("cp /data/a b/c", "cp <path-1> b/c"),
        ("'/data/a.json is not a file'", "'<path-1>/a.json is not a file'"),
    ],
)
def test_what_a_line_becomes(tmp_path, line, expected):
    result = sanitized(tmp_path, with_fresh_ids(line, random.Random(line)))
    assert re.sub(r"-\d>", "-1>", result) == expected  # this machine's names take the first numbers


def test_a_command_is_read_whole_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "BLOCK_BYTES", 5)
    assert sanitized(tmp_path, "mysql \\\n -uroot \\\n -psesame db\n") == "mysql \\\n -uroot \\\n -p<secret> db\n"


def test_both_searches_find_the_same(tmp_path):
    rng = random.Random(0)
    lines = [random_context(rng, key_of_any_shape(rng)) for _ in range(500)]
    lines += [form.replace("{}", password(rng)) for form in PASSWORD_FORMS]
    lines += [with_fresh_ids(line, rng) for line in DIAGNOSTICS]
    text = "\n".join(lines).encode()
    assert remove_secrets(text)[0] == without(text, find_secrets(text))


def test_real_logs_keep_every_metric_and_traceback(tmp_path, shared_data):
    placeholder = re.compile(r"<(?:ip|mac|host|user|email|path)-\d+>|<site-packages>")
    for log in (shared_data / "logs").glob("*.log"):
        text = log.read_bytes().decode()
        result = sanitized(tmp_path, text)
        assert "<secret>" not in result
        for before, after in zip(text.split("\n"), result.split("\n"), strict=True):
            kept_parts = map(re.escape, placeholder.split(after))
            assert before == after or re.fullmatch(r"\S+".join(kept_parts), before)
            assert re.findall(r":-?\d+\.\d+(?= - |$)|line \d+, in \S+", before) == re.findall(
                r":-?\d+\.\d+(?= - |$)|line \d+, in \S+", after
            )


def test_a_draft_is_private_and_the_result_has_the_usual_mode(tmp_path, monkeypatch):
    folder_modes = []
    write = sanitize._write

    def write_and_look(source, draft, redactor):
        write(source, draft, redactor)
        folder_modes.append(stat.S_IMODE(draft.parent.stat().st_mode))

    monkeypatch.setattr(sanitize, "_write", write_and_look)
    tmp_path.chmod(0o755)
    sanitized(tmp_path, "text")
    assert folder_modes == [0o700]
    assert (tmp_path / "out.log").stat().st_mode == (tmp_path / "in.log").stat().st_mode
    assert sorted(os.listdir(tmp_path)) == ["in.log", "out.log"]  # noqa: PTH208


def test_publish_copies_no_key_from_a_launcher_or_its_overrides(tmp_path, toy_recipe):
    rng = random.Random(0)
    login, default = characters(rng, HEX, 40), characters(rng, HEX, 40)
    access_key = characters(rng, string.ascii_uppercase + string.digits, 20)
    secret_key, override = random_key(rng), random_key(rng)
    commands = (
        f"wandb login --host=https://wandb.example.cn {login}\n"
        f"obsutil config -i={access_key} -k={secret_key}\n"
        f': "${{WANDB_API_KEY:={default}}}"\n'
    )
    launch = tmp_path / "run/launches/20300101T000000Z"
    save(launch / "run.sh", commands + (toy_recipe / "run.sh").read_text())
    save(launch / "arguments.txt", f"+reward.reward_kwargs.sk={override}\n")
    save(launch / "versions.txt", "verl 0.9.1\n")
    log = save(tmp_path / "run/logs/20300101T000000Z.log", launched(f"{commands}'sk': '{override}'\n{steps(1, 100)}"))
    for source in (launch / "run.sh", launch / "arguments.txt", log):
        assert verlkit("sanitize", "--check", source).exit_code == 1

    assert verlkit("publish", tmp_path / "run", "--recipe", toy_recipe).exit_code == 0
    stored = [path for path in toy_recipe.glob("logs/*/*") if path.suffix != ".png"]
    text = "".join(path.read_text() for path in stored)
    assert "obsutil config -i=<secret> -k=<secret>" in text
    assert [key for key in (login, default, access_key, secret_key, override) if survives(key, text)] == []
    assert verlkit("sanitize", "--check", *stored).exit_code == 0
