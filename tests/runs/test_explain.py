import pytest

from tests.runs.logs import as_json, launched, line, metrics, save, steps, verlkit
from verlkit.runs import logfile
from verlkit.runs.failures import known_failures

# Lines built around each kind's published marker; none comes from an NPU of ours.
EXAMPLES = {
    "npu-oom": "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB",
    "wake-up-oom": "RuntimeError: aclrtMallocPhysical failed with acl error code: 207001(OOM: Out of Memory)",
    "no-kv-cache": "ValueError: No available memory for the cache blocks.",
    "device-memory-taken": "ValueError: Free memory on device (3/61 GiB) is less than desired GPU memory utilization",
    "host-oom": "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    "shm-full": "RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)",
    "disk-full": "OSError: [Errno 28] No space left on device",
    "hccl-stale-process": "EJ0001: [PID: 3] Failed to initialize the HCCP process.",
    "port-in-use": "Communication_Error_Bind_IP_Port(EJ0003): in use",
    "rendezvous-timeout": "torch.distributed.DistNetworkError: The client socket has timed out after 600s",
    "wrong-interface": "RuntimeError: Gloo connectFullMesh failed with no error",
    "too-few-devices": "ValueError: Total available GPUs 4 is less than total desired GPUs 8",
    "placement-pending": "(autoscaler +8s) Error: No available node types can fulfill resource request {'NPU': 9}",
    "hydra-key": "Could not override 'trainer.nnode'.",
    "cann-env-missing": "ImportError: libhccl.so: cannot open shared object file: No such file or directory",
    "version-mismatch": "ImportError: torch_npu/lib/libtorch_npu.so: undefined symbol: _ZN3c10",
    "old-resiliency-ext": "AttributeError: module 'nvidia_resiliency_ext' has no attribute '__version__'",
    "optimizer-format": "NotImplementedError: Unknown sharding_type: dp_reshardable",
    "graph-capture": "RuntimeError: call failed, error code is 207008",
    "nz-format": "ValueError: FRACTAL_NZ mode is enabled.",
    "expandable-segments": "AssertionError: Expandable segments are not compatible with memory pool.",
    "unknown-data-source": "NotImplementedError: Reward function is not implemented for data_source='mine'",
    "prompt-too-long": "NotImplementedError: sequence_length=700 is larger than max_length=512",
    "token-budget": "AssertionError: max_token_len must be greater than the sequence length.",
    "checkpoint-load": "FileNotFoundError: [Errno 2] No such file or directory: 'actor/model_world_size_8_rank_0.pt'",
    "nan-grad": "RuntimeError: Rank 0: found NaN in local grad norm for bucket #0",
    "interrupted": "KeyboardInterrupt",
    "hccl-exec-timeout": "EI0002: [PID: 3] The wait execution of the Notify register times out.",
    "hccl-connect-timeout": "Communication_Error_Get_Socket(EI0006): Getting socket times out.",
    "hccl-link-error": "EI0013: error cqe status",
    "npu-sync-timeout": "RuntimeError: ACL stream synchronize failed, error code:507048",
    "node-lost": "(raylet) The node with node id: ab has been marked dead because the detector has missed heartbeats",
    "actor-died": "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.",
    "peer-lost": "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:5",
    "killed": "run.sh: line 9:  41 Killed                  python3 -m verl.trainer.main_ppo",
}
OOM, DIED, TIMEOUT = (EXAMPLES[kind] + "\n" for kind in ("npu-oom", "actor-died", "hccl-exec-timeout"))
REWARD_RAISES = """(AgentLoopWorkerTQ pid=5) ERROR:Error in _run_prompt for uid=1
(AgentLoopWorkerTQ pid=5)   File "verl/trainer/ppo/reward.py", line 38, in _call_with_kwargs
(WorkerDict pid=6)   File "other.py", line 1, in other
(AgentLoopWorkerTQ pid=5)     return raw_fn(*args, **merged_kwargs)
(AgentLoopWorkerTQ pid=5)   File "my_reward.py", line 4, in score
(AgentLoopWorkerTQ pid=5)   File "json/decoder.py", line 9, in decode
(AgentLoopWorkerTQ pid=5) custom_module.NoAnswer: empty
"""


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "BLOCK_BYTES", 300)
    return lambda text: as_json("explain", save(tmp_path / "run.log", text))


@pytest.mark.parametrize("kind", sorted(known_failures().keys() - {"reward-function"}))
def test_each_kind_is_found_before_its_consequences(explain, kind):
    found = explain(steps(1, 3) + EXAMPLES[kind] + "\n" + DIED)
    assert (found["cause"], found["line"], found["remedy"]) == (kind, 4, known_failures()[kind].remedy)


NAN = {"actor/grad_norm": "np.float64(nan)"}
CASES = {
    "root printed after its consequences": (TIMEOUT + DIED + OOM, "npu-oom", 3, False),
    "source line of the traceback": ('    raise RuntimeError("NPU out of memory")\n' + OOM, "npu-oom", 2, False),
    "step printed late": (OOM + line(1) + DIED, "npu-oom", 1, False),
    "buffered steps": ("Error executing job with overrides: []\n" + OOM + steps(1, 5), "npu-oom", 2, False),
    "survived error": (OOM + steps(1, 5) + DIED, "actor-died", 7, True),
    "wrapped consequence": ("RuntimeError: HCCL function error\n" + TIMEOUT + DIED, "hccl-exec-timeout", 2, True),
    "unknown error kills a worker": ("(W pid=1) KeyError: 'x'\nValueError: y\n" + DIED, None, 1, None),
    "unknown error in an actor's creation": (DIED + "TypeError: bad\n", None, 2, None),
    "rank 0 died first": (DIED + EXAMPLES["rendezvous-timeout"], "actor-died", 1, True),
    "killed rollout server": ("Error in _run_prompt\n" + DIED + "AssertionError: empty\n", "actor-died", 2, True),
    "killed trainer": (launched(steps(1, 2), status=137), "killed", 4, True),
    "Ctrl-C": (launched(DIED, status=130), "interrupted", None, False),
    "silent failure": (launched(steps(1, 2), status=1), None, None, None),
    "launcher's own error": (launched("verlkit: error: 1 of 2 nodes joined\n", status=1), None, 2, None),
    "reward function": (REWARD_RAISES + "AssertionError: empty batch\n", "reward-function", 7, False),
    "reward function, long ago": (launched(REWARD_RAISES + steps(1, 5), status=1), "reward-function", 8, False),
    "earlier attempt in the file": (launched(OOM, status=1) + launched(DIED, status=1), "actor-died", 5, True),
    "step printed late, and twice": (OOM + line(1) * 2 + DIED, "npu-oom", 1, False),
    "kubectl's time stamps": ("2025-01-01T00:00:00.12Z (W pid=1) KeyError: 'x'\n" + DIED, None, 1, None),
    "srun's labels": (" 0:     raise RuntimeError('NPU out of memory')\n 0: KeyError: 'x'\n", None, 2, None),
    "pdsh's host names": ("node1: (W pid=1) KeyError: 'x'\n" + DIED, None, 1, None),
    "Hydra's grammar": ("mismatched input '=' expecting <EOF>\n", None, 1, None),
    "watchdog": ("[Rank 3] Watchdog caught collective operation timeout\n" + DIED, "hccl-exec-timeout", 1, True),
    "diverged": (line(1) + "".join(line(n, metrics(n) | NAN) for n in (2, 3, 4)), "nan-grad", 2, False),
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_root_cause_wins(explain, case):
    text, *expected = CASES[case]
    found = explain(text)
    assert [found["cause"], found["line"], found["restart_helps"], found["outcome"]] == [*expected, "failed"]


def test_a_reward_function_is_shown_with_its_own_line(explain):
    found = explain(REWARD_RAISES)
    assert (found["text"], found["place"]) == ("custom_module.NoAnswer: empty", "my_reward.py:4, in score")


@pytest.mark.parametrize(
    "text",
    [
        steps(1, 3) + "Final validation metrics: None\n" + DIED,
        launched(steps(1, 3) + DIED),
        "/tmp/ray is over 95% full\nleft-truncating\nCheckpoint tracker file does not exist\nFree memory on device\n",
        "ERROR: IPC is not supported on your devices\n" + line(1),
        line(1) + "WARN: grad_norm is not finite: nan\n" * 8 + line(2, metrics(2) | NAN) + line(3),
        "Exception ignored in: <function>\nAttributeError: gone\n",
        "engine.py:32: UserWarning: not available: ModuleNotFoundError(\"No module named 'veomni'\")\n",
        "+ echo 'NPU out of memory'\n",
        "(TaskRunner pid=1) [prompt] Why does torch say CUDA out of memory?\n" + line(1),
    ],
)
def test_a_healthy_log_has_no_cause(explain, text):
    found = explain(text)
    assert (found["cause"], found["line"]) == (None, None)
    assert found["outcome"] != "failed"


def test_real_logs_are_healthy_though_workers_crash_at_shutdown(shared_data):
    assert [as_json("explain", log)["outcome"] for log in (shared_data / "logs").glob("*.log")] == ["finished"] * 2


@pytest.mark.parametrize(
    ("text", "plain", "restartable"),
    [(DIED, 1, 0), (OOM, 1, 1), ("KeyError: 1\n", 1, 1), (launched(""), 0, 1), (launched("", None), 0, 0), ("", 2, 2)],
)
def test_exit_status(tmp_path, text, plain, restartable):
    log = save(tmp_path / "run.log", text)
    assert (verlkit("explain", log).exit_code, verlkit("explain", log, "--restartable").exit_code) == (
        plain,
        restartable,
    )
