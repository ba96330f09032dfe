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
        "ASCEND_RT_VISIBLE_DEVICES": "4,5",
        "HCCL_SOCKET_IFNAME": "eth1",
        "GLOO_SOCKET_IFNAME": "eth1",
        "HCCL_CONNECT_TIMEOUT": 60,
        "HF_TOKEN": "x",
    }
    words = run(["bash", EXAMPLES / "docker/run.sh", CISPO, "a=b c"], tmp_path, **variables).stdout.splitlines()
    forwarded = {words[at + 1] for at, word in enumerate(words) if word == "--env"}
    assert forwarded == variables.keys() - {"PATH", "WORK", "HF_TOKEN"}
    assert f"{ROOT}:{ROOT}" in words
    assert "/my work:/my work" in words
    assert words[-2:] == [str(CISPO), "a=b c"]


# A container whose pip only takes notes.
STAND_IN_PYTHON = """#!/bin/sh
case "$*" in
*"pip show"*) printf 'Name: nvidia-resiliency-ext\\nVersion: %s\\n' "$RESILIENCY" ;;
*"pip uninstall"*) echo "removed $6" ;;
*"pip install"*) echo "installed $(realpath "$7")"; exit "$PIP_STATUS" ;;
*) exit "$IMPORT_STATUS" ;;
esac
"""
STAND_IN_DOCKER = """#!/bin/sh
while [ "$1" != "$IMAGE" ]; do shift; done
shift
exec "$@"
"""


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({}, ["removed nvidia-resiliency-ext", f"installed {ROOT}"]),
        ({"PIP_STATUS": 1}, ["removed nvidia-resiliency-ext", f"installed {ROOT}"]),
        ({"RESILIENCY": "0.6.0", "IMPORT_STATUS": 0}, []),
    ],
    ids=["official", "offline", "prepared"],
)
def test_the_docker_example_prepares_its_container_before_the_launcher(tmp_path, container, expected):
    files = {
        "python3": STAND_IN_PYTHON,
        "docker": STAND_IN_DOCKER,
        "ascend-toolkit/set_env.sh": "export TOOLKIT=toolkit",
        "nnal/atb/set_env.sh": "export ATB=atb",
        "run.sh": 'echo "launched $1 with $TOOLKIT and $ATB"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = {"RESILIENCY": "0.4.1", "IMPORT_STATUS": 1, "PIP_STATUS": 0, **container}
    variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "ASCEND_ROOT": tmp_path, "WORK": "/work", "IMAGE": "x"}
    result = run(["bash", EXAMPLES / "docker/run.sh", "run.sh", "a=b"], tmp_path, **variables)
    assert result.stdout.splitlines() == [*expected, "launched a=b with toolkit and atb"]
    assert ("there is no preflight" in result.stderr) == bool(variables["PIP_STATUS"])


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all((EXAMPLES / "kuberay/rayjob.yaml").read_text()))


def test_the_pods_and_the_policy_of_the_rayjob_meet_the_kubernetes_schema(manifests):
    from kubernetes_validate import validate

    job, policy = manifests
    template = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    for manifest in ({"apiVersion": "v1", "kind": "PodTemplate", "template": template}, policy):
        assert validate(manifest, "1.34", strict=True)


def test_the_pods_are_prepared_and_have_the_hosts_files(manifests):
    pod = manifests[0]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    [container] = pod["containers"]
    [command] = container["command"]
    assert ROOT / command.removeprefix("source /workspace/verlkit/") == EXAMPLES / "docker/prepare.sh"
    host_paths = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume}
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert host_paths.items() <= mounts.items()
    assert {"/etc/hccn.conf", "/usr/local/dcmi"} <= set(host_paths.values())


@pytest.mark.parametrize(
    ("labels", "is_admitted"),
    [
        ({"name": "kuberay-operator"}, True),
        ({"name": "kuberay", "component": "kuberay-operator"}, True),
        ({"name": "kuberay"}, False),  # every Ray pod has this label
    ],
)
def test_the_policy_admits_the_operator_of_helm_and_of_kustomize(manifests, labels, is_admitted):
    pod = {f"app.kubernetes.io/{name}": value for name, value in labels.items()}
    [ingress] = manifests[1]["spec"]["ingress"]
    selectors = [peer["podSelector"]["matchLabels"] for peer in ingress["from"] if "namespaceSelector" in peer]
    assert any(selector.items() <= pod.items() for selector in selectors) == is_admitted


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
