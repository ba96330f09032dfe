"""Checking a launcher changes no file, signals no process, opens no connection, and ends by itself.

Each test aims only at files, processes and sockets that it has made itself.
"""

import os
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from verlkit.job.capture import sandbox, seccomp
from verlkit.job.load import launch_from_script


def state(folder):
    return {
        path: (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


def test_no_file_changes(launcher, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (file := kept / "file").write_text("precious\n")
    path = launcher(f"""
        cd {kept}
        python3 -c 'import os; os.ftruncate(os.open("file", os.O_RDONLY), 0)'
        python3 -c 'import os; os.ftruncate(os.open("file", os.O_RDWR), 0); os.mkdir("made")'
        echo x > file; echo x >> {file}; echo x > new; exec 3<> file; echo x >&3; echo x | tee file
        sed -i s/precious/x/ {file}; awk 'BEGIN {{ print "x" > "{file}" }}'; sort -o {file} /dev/null
        /bin/chmod 0 {file}; {shutil.which("mv")} {file} moved; mkdir folder; ln -s file link; mktemp -p .
        python3 -c 'import os; os.chmod("file", 0); os.utime("file", (0, 0)); os.rename("file", "b"); os.remove("file")'
        python3 -c 'import os; os.truncate("file", 0)'
        read=$(cat new)
        find {kept} -delete; /bin/rm -rf {kept}
        TRAIN "x.read=$read"
    """)
    before = state(kept)
    assert launch_from_script(path).arguments[-1].text == "x.read=x"
    assert state(kept) == before


def test_no_process_is_signalled(launcher):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        pid = bystander.pid
        launch_from_script(
            launcher(f"kill -9 {pid}; /bin/kill {pid}; python3 -c 'import os; os.kill({pid}, 9)'; TRAIN")
        )
    assert bystander.returncode == 0


def test_no_connection_is_opened(launcher, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(tmp_path / "s"))
        unix.listen()
        port = tcp.getsockname()[1]
        script = f"""
            echo x > /dev/tcp/127.0.0.1/{port}; curl http://127.0.0.1:{port}/
            python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("{tmp_path}/s")'
            TRAIN
        """
        launch_from_script(launcher(script))
        for server in (tcp, unix):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()


def test_the_real_interpreter_cannot_reach_verl(launcher):
    path = launcher(f"""TRAIN "x.found=$({sys.executable} -c 'import hydra; print(1)')" """)
    assert launch_from_script(path).arguments[-1].text == "x.found="


@pytest.mark.parametrize(
    "wait", ["sleep infinity", "read -p go answer", "while :; do :; done", "tail -f /dev/null", "cat"]
)
def test_waits_end(launcher, wait):
    assert launch_from_script(launcher(f"{wait}\nTRAIN")).arguments


def test_a_script_that_never_ends_is_stopped_with_all_it_started(check, launcher, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.5)
    children = psutil.Process().children(recursive=True)
    checked = check(launcher("(read -t 100 <> <(:) &); cat /dev/zero > /dev/null; TRAIN"))
    assert (checked.status, checked["checked"]) == (2, False)
    assert "still running" in checked["reason"]
    assert psutil.Process().children(recursive=True) == children


def test_runaway_recursion_is_named(check, launcher):
    assert "nest deeper" in check(launcher("f() { f; }; f; TRAIN"))["reason"]


def test_processes_are_limited(check, launcher, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_PROCESSES", 20)
    assert "more than 20 processes" in check(launcher("for i in {1..30}; do (:); done; TRAIN"))["reason"]


def test_without_confinement_the_script_is_not_run(check, launcher, tmp_path, monkeypatch):
    def refuse(self):
        raise OSError("a stand-in for a kernel without seccomp")

    monkeypatch.setattr(seccomp.Filter, "enter", refuse)
    checked = check(launcher(f"echo x > {tmp_path}/ran; TRAIN"))
    assert (checked.status, checked["checked"]) == (2, False)
    assert "cannot be confined" in checked["reason"]
    assert not (tmp_path / "ran").exists()
    assert check("--", "trainer.nnode=1")["checked"]


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="the other tests ran without privileges")
def test_no_privileges_are_needed(launcher):
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", sys.executable, "-m", "verlkit", "check"]
    result = subprocess.run([*unprivileged, launcher("nohup TRAIN > /absent/log &")], capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1].rpartition(": ")[2]) == (0, "no errors")
