"""Downloads, against stand-ins for the hub on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from tests.datasets.rows import pairs, write

COMMIT = "a" * 40
CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: train.parquet}
  - {split: test, path: test.parquet}
---
"""


@pytest.fixture
def mirror(tmp_path):
    """Serves openai/gsm8k with one row a split, through as much of the hub's interface as `datasets` uses."""
    files = {"README.md": CARD.encode()}
    for split in ("train", "test"):
        row = {"question": split, "answer": "#### 5"}
        files[f"{split}.parquet"] = write(tmp_path / f"{split}.parquet", [row]).read_bytes()
    listing = [{"type": "file", "path": name, "size": len(body), "oid": COMMIT} for name, body in files.items()]
    about = {"id": "openai/gsm8k", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class StandInHub(BaseHTTPRequestHandler):
        def answer(self):
            path = unquote(urlsplit(self.path).path)
            asked = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            if "/resolve/" in path:
                body = files.get(path.rpartition("/")[2])
            elif "/paths-info/" in path:
                body = json.dumps([entry for entry in listing if entry["path"] in asked]).encode()
            else:
                body = json.dumps(listing if "/tree/" in path else about).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if body and self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_from_a_mirror(mirror, tmp_path):
    # `datasets` also calls two fixed addresses; the proxy keeps those calls on loopback.
    environment = {"HF_ENDPOINT": mirror, "HOME": str(tmp_path), "https_proxy": mirror, "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-m", "verlkit", "data", "gsm8k"], env=environment, check=True, timeout=120)
    assert pairs(tmp_path / "data/gsm8k/test.parquet") == [("test", "5")]


@pytest.mark.parametrize("silent", [False, True])
def test_an_unreachable_hub_names_the_local_option(data, monkeypatch, tmp_path, silent):
    from huggingface_hub import constants

    from verlkit.datasets import hub

    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if silent:
            port.listen()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "ANSWER_WITHIN_SECONDS", 0.5)
        result = data("gsm8k")
    assert result.exit_code == 2
    assert "cannot reach http://127.0.0.1" in result.output and "--local_dataset_path" in result.output
    assert not (tmp_path / "data").exists()
