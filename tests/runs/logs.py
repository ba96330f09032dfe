"""Made-up logs in the shape of verl's. Their figures are test data, not results."""

import json

from click.testing import CliRunner

from verlkit.cli.main import main

PREFIX = "\x1b[36m(TaskRunnerV1 pid=7)\x1b[0m "


def metrics(step, reward=None):
    return {
        "actor/grad_norm": 0.5,
        "training/global_step": step,
        "critic/score/mean": step / 200 if reward is None else reward,
        "critic/rewards/mean": step / 200 if reward is None else reward,
        "response_length/clip_ratio": 0.125,
        "timing_s/gen": 6.0,
        "timing_s/update_actor": 3.0,
        "timing_s/step": 10,
        "perf/total_num_tokens": 4005,
        "perf/throughput": 100.125,
    }


def line(step, values=None, prefix=PREFIX):
    pairs = (metrics(step) if values is None else values).items()
    return f"{prefix}step:{step} - " + " - ".join(f"{key}:{value}" for key, value in pairs) + "\n"


def steps(first, last, reward=lambda step: None):
    return "".join(line(step, metrics(step, reward(step))) for step in range(first, last + 1))


def launched(body, status=0, recipe="toy", device="cpu", devices=4, planned=100):
    ending = "" if status is None else f"verlkit exit: status={status}\n"
    return f"verlkit launch: format=1 recipe={recipe} device={device} devices={devices} steps={planned}\n{body}{ending}"


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def verlkit(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def as_json(*arguments):
    return json.loads(verlkit(*arguments, "--format", "json").stdout)


def report(*arguments):
    return as_json("report", *arguments)["runs"][0]
