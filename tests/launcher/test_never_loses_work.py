"""Random histories of one run folder: save, kill at any point, tear, evaluate and relaunch.

The launcher's own code decides and deletes, in this process. The trainer is a stand-in.
"""

import itertools
import math
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.stand_in_checkpoint import TRACKER, files_of_save, write
from tests.support.stand_in_node import snapshot
from verlkit.errors import InputError
from verlkit.launch.checkpoints import choose_start
from verlkit.launch.config import TrainerConfig
from verlkit.launch.context import LaunchContext
from verlkit.launch.request import build_request
from verlkit.launch.resume import prepare_folder, review_start

# How many changes to the disk the launcher gets to make before it is killed.
KILLS = st.none() | st.integers(0, 25)
USERS_FILES = ["notes.txt", "merged/model.safetensors", "actor/eval.json", "actor/optimizer/dist_ckpt/sums.md5"]


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes):
    """From then on every change fails, as a dead process makes none, whatever its `finally` says."""
    count = itertools.count()

    def dying(operation):
        def call(*args, **kwargs):
            if changes is not None and next(count) >= changes:
                raise Killed
            return operation(*args, **kwargs)

        return call

    with ExitStack() as stack:
        for name in ("unlink", "rename", "replace", "rmdir"):
            stack.enter_context(patch.object(os, name, dying(getattr(os, name))))
        stack.enter_context(patch.object(os, "fsync"))  # only slow here
        yield


class RunFolder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.run_dir = Path(tempfile.mkdtemp())
        self.checkpoints = self.run_dir / "checkpoints"
        self.checkpoints.mkdir()
        self.retention = None  # of the attempt that runs
        self.step = 0
        self.scores = {}  # by step, as the logs have them
        self.good = {}  # by step: the files of each save that finished, and that nobody has torn
        self.torn = set()
        self.users_files = set()  # each by its content

    def teardown(self):
        shutil.rmtree(self.run_dir)

    def context(self, keep=1, **values):
        knobs = {"script": "run.sh", "recipe": "x", "own_overrides": "0", "PYTHON": "none", "DEVICE": "npu"}
        request = build_request({**knobs, "DEVICES": "npu", "RUN_DIR": str(self.run_dir)}, [])
        values |= {
            "actor_rollout_ref.actor.strategy": self.engine,
            "trainer.default_local_dir": str(self.checkpoints),
            "trainer.max_actor_ckpt_to_keep": keep,
            "trainer.nnodes": 1,
            "trainer.n_gpus_per_node": 2,
            "trainer.save_freq": 1,
        }
        return LaunchContext(request, None, TrainerConfig(values), None)

    def is_intact(self, files):
        paths = {self.checkpoints / name: content for name, content in files.items()}
        return all(path.is_file() and path.read_bytes() == content for path, content in paths.items())

    @contextmanager
    def launcher_acts(self, kill, has_saved):
        """The newest good checkpoint survives. The others do too, unless this attempt has saved a good one."""
        intact = {step for step, files in self.good.items() if self.is_intact(files)}
        try:
            with killed_after(kill):
                yield
        except Killed:
            self.retention = None
        lost = {step for step in intact if not self.is_intact(self.good[step])}
        assert max(intact, default=0) not in lost
        assert has_saved or not lost
        for step in lost:
            del self.good[step]

    @initialize(engine=st.sampled_from(["fsdp", "megatron"]))
    def choose_engine(self, engine):
        self.engine = engine

    @rule(keep=st.sampled_from([1, 1, 2, -1]), kill=KILLS)
    def launch(self, keep, kill):
        self.retention = None
        context = self.context(keep)
        start = choose_start(context.folder)
        try:
            review_start(context, start)
        except InputError:
            assert self.torn
            assert not self.good
            return
        assert start.step == max(self.good, default=0)
        self.step = self.start_step = start.step
        with self.launcher_acts(kill, has_saved=False):
            self.retention = prepare_folder(context, start, say=lambda _: None)
        if self.retention:
            self.scores = {step: score for step, score in self.scores.items() if step <= start.step}

    @precondition(lambda self: self.retention)
    @rule(score=st.none() | st.floats(0, 1), kill=KILLS)
    def save(self, score, kill):
        self.step += 1
        files = files_of_save(self.step, self.engine, ranks=2)
        write(self.checkpoints, files)
        del files[TRACKER]
        self.good[self.step] = files
        if score is not None:
            self.scores[self.step] = score
        self.look_after(kill)

    @precondition(lambda self: self.retention)
    @rule(share=st.floats(0, 1, exclude_max=True), launcher_lives=st.booleans())
    def die_while_saving(self, share, launcher_lives):
        files = files_of_save(self.step + 1, self.engine, ranks=2)
        names = list(files)
        done, part = divmod(share * len(names), 1)
        last = names[int(done)]
        written = {name: files[name] for name in names[: int(done)]}
        write(self.checkpoints, written | {last: files[last][: int(part * len(files[last]))]})
        if last == TRACKER:
            self.good[self.step + 1] = written
        if launcher_lives:
            self.look_after(kill=None, step=math.inf)
        self.retention = None

    def look_after(self, kill, step=None):
        scored = {step: score for step, score in self.scores.items() if step in self.good}
        best = max(scored, key=lambda step: (scored[step], step), default=None)
        weights = {
            name: content
            for name, content in self.good.get(best, {}).items()
            if "model" in name or name.endswith(("fsdp_config.json", "ckpt_contents.json"))
        }
        is_best_of_all = best is not None and all(
            scored[best] > self.scores[step] for step in self.scores if step != best
        )
        with self.launcher_acts(kill, has_saved=max(self.good, default=0) > self.start_step):
            self.retention.apply(self.scores, step or self.step, awaits_scores=True)
        assert not is_best_of_all or self.is_intact(weights)

    @precondition(lambda self: self.good)
    @rule(choices=st.data(), share=st.floats(0, 0.99))
    def tear(self, choices, share):
        step = choices.draw(st.sampled_from(sorted(self.good, reverse=True)))
        loaded = [
            name for name in self.good[step] if not name.endswith(("transformer_config.json", "face/config.json"))
        ]
        file = self.checkpoints / choices.draw(st.sampled_from(loaded))
        os.truncate(file, int(share * file.stat().st_size))
        del self.good[step]
        self.torn.add(step)

    @rule(content=st.sampled_from([b"", b"\0", b"1", b"999"]))
    def damage_the_tracker(self, content):
        (self.checkpoints / TRACKER).write_bytes(content)
        self.torn.add(TRACKER)

    @rule()
    def evaluate(self):
        before = snapshot(self.run_dir)
        context = self.context(**{"trainer.val_only": True})
        start = choose_start(context.folder)
        with suppress(InputError):
            review_start(context, start)
        assert start.step >= max(self.good, default=0)
        assert snapshot(self.run_dir) == before

    @precondition(lambda self: any(self.checkpoints.glob("global_step_*")))
    @rule(choices=st.data(), name=st.sampled_from(USERS_FILES))
    def add_a_file(self, choices, name):
        checkpoint = choices.draw(st.sampled_from(sorted(self.checkpoints.glob("global_step_*"))))
        if not (checkpoint / name).exists():
            content = f"the user's file {len(self.users_files)}".encode()
            write(checkpoint, {name: content})
            self.users_files.add(content)

    @invariant()
    def every_users_file_survives(self):
        if self.users_files:
            assert self.users_files <= {content for content, _ in snapshot(self.run_dir).values()}


TestRunFolder = RunFolder.TestCase
TestRunFolder.settings = settings(max_examples=400, stateful_step_count=30)
