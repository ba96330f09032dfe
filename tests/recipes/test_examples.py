import os
import runpy

import pytest
import yaml

from tests.support.launching import CISPO, ROOT, dry_run, run
from verlkit.job.load import job_from_arguments
from verlkit.specs.stacks import find_stack

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("answer", "score"), [("#### 1,018", 1.0), ("####$1018.", 1.0), ("#### 1018 no, #### 7", 0.1), ("1018", 0.0)]
)
def test_the_custom_reward(answer, score):
    compute_score = runpy.run_path(EXAMPLES / "custom-reward/reward.py")["compute_score"]
    result = compute_score(data_source="openai/gsm8k", solution_str=answer, ground_truth="1018", extra_info={})
    assert result == {"score": score, "acc": float(score == 1)}


def test_the_docker_example_passes_knobs_and_overrides_to_a_stand_in_docker(tmp_path):
    (tmp_path / "docker").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "docker").chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "WORK": "/my work",
        "TP": 1,
        "NODE_RANK": 3,
        "HF_TOKEN": "x",
    }
    words = run(["bash", EXAMPLES / "docker/run.sh", CISPO, "a=b c"], tmp_path, **variables).stdout.splitlines()
    assert {words[at + 1] for at, word in enumerate(words) if word == "--env"} == {"TP", "NODE_RANK"}
    assert "/my work:/my work" in words
    assert words[-2:] == [str(CISPO), "a=b c"]


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all((EXAMPLES / "kuberay/rayjob.yaml").read_text()))


def test_the_pods_and_the_policy_of_the_rayjob_meet_the_kubernetes_schema(manifests):
    from kubernetes_validate import validate

    job, policy = manifests
    template = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    for manifest in ({"apiVersion": "v1", "kind": "PodTemplate", "template": template}, policy):
        assert validate(manifest, "1.34", strict=True)


def test_the_rayjob_books_what_its_recipe_asks_for(manifests, tmp_path):
    spec = manifests[0]["spec"]
    launcher = ROOT / spec["entrypoint"].split()[-1].removeprefix("/workspace/verlkit/")
    cluster = job_from_arguments(
        dry_run(launcher, tmp_path, **yaml.safe_load(spec["runtimeEnvYAML"])["env_vars"])
    ).cluster
    [workers] = spec["rayClusterSpec"]["workerGroupSpecs"]
    [container] = workers["template"]["spec"]["containers"]
    assert workers["replicas"] + 1 == cluster.nodes
    assert int(container["resources"]["limits"]["huawei.com/Ascend910"]) == cluster.devices_per_node
    assert yaml.safe_load(yaml.safe_load(workers["rayStartParams"]["resources"])) == {"NPU": cluster.devices_per_node}
    assert spec["rayClusterSpec"]["rayVersion"] == str(find_stack().version("ray"))
