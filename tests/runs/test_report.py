import csv
import gzip
import io
import json
import pprint
import re

import pytest

from tests.runs.logs import PREFIX, as_json, evaluated, launched, line, metrics, report, save, steps, verlkit
from verlkit.runs import logfile
from verlkit.runs.follow import follow

CLEAN = steps(1, 30)
BAR = "Training Progress:  10%|█         | 3/30 [00:30<04:30, 10.0s/it]"


@pytest.mark.parametrize(
    ("name", "count", "first", "last", "throughput", "validation"),
    [("fsdp", 210, 0.7326, 0.9409, 895.280, 0.879), ("megatron", 105, 0.8187, 0.9848, 739.297, 0.880)],
)
def test_real_logs_give_their_listed_figures(shared_data, name, count, first, last, throughput, validation):
    run = report(shared_data / "logs" / f"gpu_qwen2-7b_gpg_{name}.log")
    assert (run["steps"], run["devices"], run["finished"]) == (count, 8, True)
    assert (run["reward_first"], run["reward_last"]) == pytest.approx((first, last), abs=5e-5)
    assert run["throughput_per_device"] == pytest.approx(throughput, abs=5e-4)
    assert run["validation"]["val-core/openai/gsm8k/reward/mean@1"]["last"] == validation


FORMS = {
    "clean": CLEAN,
    "no prefix": CLEAN.replace(PREFIX, ""),
    "byte-order mark": "\ufeff" + CLEAN.replace(PREFIX, ""),
    "colour against the step": CLEAN.replace("[0m ", "[0m"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "repeated": CLEAN.replace("\n", "\x1b[32m [repeated 2x across cluster]\x1b[0m\n"),
    "bar after": CLEAN.replace("\n", BAR + "\n"),
    "full bar after": CLEAN.replace("\n", "100%|██| 3/3\n"),
    "bar before": CLEAN.replace(PREFIX, BAR),
    "numpy": re.sub(r"(/\w+):([\d.]+)", r"\1:np.float64(\2)", CLEAN),
    "two lines a step": "".join(
        line(step, dict(list(metrics(step).items())[part]))
        for step in range(1, 31)
        for part in (slice(4), slice(4, 99))
    ),
    "validation only": line(0, {"val-core/gsm8k/acc/mean@1": 0.1}) + CLEAN + line(31, {"val/test_score/gsm8k": 0.2}),
    "every line twice": "".join(line(step) * 2 for step in range(1, 31)),
    "cut last line": CLEAN + line(31)[:150],
    "noise": CLEAN.replace("\n", "\nstep:1 - add them: 5\nglobal_step:77 - critic/rewards/mean:9\n").encode()
    + b"\xff\n",
    "file logger": "".join(json.dumps({"step": step, "data": metrics(step)}) + "\n" for step in range(1, 31)) + '{"st',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_the_same_figures(tmp_path, monkeypatch, form):
    monkeypatch.setattr(logfile, "BLOCK_BYTES", 700)
    run = report(save(tmp_path / "run.log", FORMS[form]))
    figures = ("steps", "reward_first", "reward_last", "reward_slope", "throughput_per_device", "throughput_total")
    assert [run[name] for name in figures] == pytest.approx([30, 0.0275, 0.1275, 0.005, 100.125, 400.5], rel=1e-12)
    assert run["phase_seconds"] == {"gen": 6, "update_actor": 3}


def test_a_log_cut_anywhere_never_gives_a_wrong_value(tmp_path):
    whole = line(3, metrics(3, 0.515625))
    for length in range(len(whole)):
        run = report(save(tmp_path / "run.log", steps(1, 2, lambda step: 0.515625) + whole[:length]))
        assert (run["reward_last"], run["throughput_per_device"], run["step_seconds"]) == (0.515625, 100.125, 10)


def test_old_trainers_start_at_step_0_and_log_no_throughput(tmp_path):
    run = report(save(tmp_path / "run.log", "".join(line(n, {"critic/score/mean": n}) for n in range(20))))
    assert (run["steps"], run["reward_first"], run["throughput_per_device"]) == (20, 4.5, None)


@pytest.mark.parametrize("count", range(2, 23))
def test_the_first_and_the_last_window_never_overlap(tmp_path, count):
    run = report(save(tmp_path / "run.log", steps(1, count, lambda step: step)))
    window = min(10, count // 2)
    assert (run["reward_window"], run["reward_first"]) == (window, (1 + window) / 2)
    assert (run["reward_change"], run["warnings"]) == (count - window, [])


@pytest.mark.parametrize("log", [line(1), line(1) + line(2, metrics(2, "nan"))])
def test_one_reward_has_no_change(tmp_path, log):
    path = save(tmp_path / "run.log", log)
    assert (report(path)["reward_first"], report(path)["reward_change"]) == (0.005, None)
    text = verlkit("report", path).stdout
    assert ("0.0050 (critic/rewards/mean, one step)" in text, "  change" in text) == (True, False)
    assert verlkit("report", path, "--min-gain", -1).exit_code == 1


@pytest.mark.parametrize("prefix", ["", "\x1b[36m(main_task pid=7)\x1b[0m "])
@pytest.mark.parametrize("number", ["{}", "np.float64({})"])
@pytest.mark.parametrize("sources", [["a"], ["openai/gsm8k", "lighteval/MATH", "a set with a long name " * 4]])
@pytest.mark.parametrize(("validated", "first_step"), [(4, 0), (0, -1)])
def test_verl_0_1_only_prints_its_first_and_last_validation(
    tmp_path, monkeypatch, prefix, number, sources, validated, first_step
):
    def printed(when, score):
        scores = ", ".join(f"'test_score/{source}': {number.format(score)}" for source in sources)
        lines = pprint.pformat(f"{when} validation metrics: {{{scores}}}").splitlines()
        return "".join(f"{prefix}{text}\n(WorkerDict pid=8) {'noise'!r}\n" for text in lines)

    log = printed("Initial", 0.123456789)
    for step in range(8):
        scores = {f"val/test_score/{source}": 0.75 for source in sources if step == validated}
        log += line(step, scores | {"critic/rewards/mean": step}, prefix)
    monkeypatch.setattr(logfile, "BLOCK_BYTES", 50)
    run = report(save(tmp_path / "run.log", log + printed("Final", 0.5)))
    score = {"first_step": first_step, "first": 0.123456789, "best_step": validated, "best": 0.75}
    assert run["validation"] == {f"val/test_score/{name}": score | {"last_step": 7, "last": 0.5} for name in sources}
    assert run["steps"] == 8


@pytest.mark.parametrize("status", [0, 1, None])
def test_an_evaluation_does_not_change_its_run(tmp_path, status):
    training = save(tmp_path / "logs/2.log", launched(steps(1, 100)))
    before = report(tmp_path), as_json("compare", training, tmp_path)
    save(tmp_path / "logs/1.log.gz", gzip.compress(evaluated(status).encode()))
    newest = save(tmp_path / "logs/3.log", evaluated(status).replace("\n", "\r\n"))
    assert (report(tmp_path), as_json("compare", training, tmp_path)) == before
    assert list(follow(tmp_path, wait=pytest.fail))[-1].startswith("step 100/100")
    assert as_json("explain", tmp_path)["path"] == str(newest)


def test_an_evaluation_by_itself_is_read(tmp_path):
    log = save(tmp_path / "logs/1.log", evaluated())
    save(tmp_path / "logs/2.log", evaluated())
    for path in (log, tmp_path):
        assert report(path)["validation"]["val-core/gsm8k/acc/mean@1"]["last"] == 0.9


def test_nan_and_truncation_are_warned_of_and_json_stays_valid(tmp_path):
    sick = {"actor/grad_norm": "np.float64(nan)", "critic/rewards/mean": "-inf"}
    text = (CLEAN + line(31, metrics(31) | sick)).replace("clip_ratio:0.125", "clip_ratio:0.9")
    run = report(save(tmp_path / "run.log", text))
    assert run["reward_last"] == pytest.approx(0.1275)
    assert run["warnings"] == [
        "actor/grad_norm is NaN or infinite in 1 of 31 steps, first at step 31",
        "critic/rewards/mean is NaN or infinite in 1 of 31 steps, first at step 31",
        "90% of the responses of all steps are truncated at data.max_response_length",
    ]


def test_attempts_join_and_the_later_one_wins(tmp_path):
    first = save(tmp_path / "logs/try-9.log", launched(steps(1, 25, lambda step: 0), status=None, planned=30))
    second = save(tmp_path / "logs/try-10.log", launched(steps(21, 30, lambda step: 1), planned=30))
    for run in (report(tmp_path), report("--join", first, second)):
        assert (run["steps"], run["reward_first"], run["reward_last"]) == (30, 0, 1)
        assert (run["attempts"], run["finished"], run["status"], run["warnings"]) == (2, True, "rehearsed", [])


def test_steps_lost_with_an_attempt_do_not_count(tmp_path):
    save(tmp_path / "logs/1.log", launched(steps(1, 29), status=1))
    save(tmp_path / "logs/2.log", launched(steps(21, 22), status=1))
    run = report(tmp_path)
    assert (run["steps"], run["finished"]) == (22, False)


@pytest.mark.parametrize(("gain", "status"), [(0.1, 0), (0.3, 1)])
def test_min_gain_sets_the_exit_status(tmp_path, gain, status):
    assert verlkit("report", save(tmp_path / "run.log", CLEAN), "--min-gain", gain).exit_code == status


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (b"", 1, "no step is logged"),
        (CLEAN.encode("utf-16"), 2, "UTF-16"),
        (gzip.compress(CLEAN.encode())[:200], 2, "damaged gzip"),
        (b"verlkit launch: format=2 device=cpu\n", 2, "upgrade verlkit"),
        (b"x" * 5000, 2, "has a line longer"),
    ],
    ids=["empty", "utf-16", "cut gzip", "newer", "endless line"],
)
def test_bad_input_names_its_cause(tmp_path, monkeypatch, content, status, message):
    monkeypatch.setattr(logfile, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(logfile, "MAX_LINE_BYTES", 1000)
    result = verlkit("report", save(tmp_path / "run.log", content))
    assert (result.exit_code, message in result.stderr) == (status, True)


def test_text_from_a_log_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "=1+1.log", CLEAN + line(30, {"val-core/<b>|$x$\x07/acc": 1}))
    row = next(csv.DictReader(io.StringIO(verlkit("report", "=1+1.log", "--format", "csv").stdout)))
    assert (row["path"], row["steps"]) == ("'=1+1.log", "30")
    assert r"\<b\>\|\$x\$ /acc" in verlkit("report", "=1+1.log", "--format", "markdown").stdout
    assert "\x07" not in verlkit("report", "=1+1.log").stdout


@pytest.mark.parametrize(("name", "signature"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_plots_are_repeatable(tmp_path, name, signature):
    log, images = save(tmp_path / "run.log", CLEAN), set()
    for _ in range(2):
        verlkit("report", log, "--plot", tmp_path / name)
        images.add((tmp_path / name).read_bytes())
    assert [image.startswith(signature) for image in images] == [True]


def test_follow_waits_for_whole_lines_and_crosses_a_restart(tmp_path):
    first, second = (
        save(tmp_path / "logs/1.log", launched(line(1) + line(2)[:120], status=None)),
        tmp_path / "logs/2.log",
    )
    writes = [(first, line(2)[120:]), (first, "verlkit exit: status=1\n"), (second, launched(line(2) + line(3)))]

    def wait():
        path, text = writes.pop(0)
        with path.open("a") as file:
            file.write(text)

    shown = [" ".join(text.split()[1:4]) for text in follow(tmp_path, wait=wait)]
    assert shown == ["1/100 reward 0.0050", "2/100 reward 0.0100", "2/100 reward 0.0100", "3/100 reward 0.0150"]


def test_a_rehearsal_s_short_responses_are_no_warning(tmp_path):
    body = steps(1, 30).replace("clip_ratio:0.125", "clip_ratio:0.9")
    cpu, npu = (report(save(tmp_path / "a.log", launched(body, device=device))) for device in ("cpu", "npu"))
    assert (len(cpu["warnings"]), len(npu["warnings"])) == (0, 1)


@pytest.mark.parametrize("first", [1, 21])
@pytest.mark.parametrize("opening", ["Total training steps: 50\n", launched("", None, planned=50)])
def test_attempts_appended_to_one_file_join_as_separate_files_do(tmp_path, opening, first):
    attempts = [opening + steps(1, 40, lambda _: 0.9), opening + steps(first, 25)]
    apart = report("--join", *(save(tmp_path / f"{n}.log", text) for n, text in enumerate(attempts)))
    together = report(save(tmp_path / "both.log", "".join(attempts)))
    assert (together["steps"], together["attempts"]) == (25, 2)
    assert together | {"path": "", "warnings": []} == apart | {"path": "", "warnings": []}


def test_the_best_loss_is_the_lowest(tmp_path):
    log = save(tmp_path / "a.log", line(1, {"val/loss": 0.9}) + line(2, {"val/loss": 0.7}))
    assert report(log)["validation"]["val/loss"]["best"] == 0.7


@pytest.mark.parametrize("command", ["report", "explain", "sanitize"])
def test_a_binary_file_is_refused(tmp_path, command):
    result = verlkit(command, save(tmp_path / "a.log", bytes(range(256)) * 9))
    assert result.exit_code == 2 and "not text" in result.stderr


def test_a_plot_never_replaces_its_log(tmp_path):
    log = save(tmp_path / "a.svg", CLEAN)
    assert verlkit("report", log, "--plot", log).exit_code == verlkit("compare", log, log, "--plot", log).exit_code == 2
    assert log.read_text() == CLEAN
