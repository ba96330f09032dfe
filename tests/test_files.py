"""A file that is written anew stays the same file to its users."""

import errno
import os
from pathlib import Path

import pytest

from verlkit.files import atomic_path, write_atomically

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "file"
    path.write_text("old text")
    return path


def identity(path):
    return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


def test_an_ordinary_file_is_replaced_in_one_step(old):
    with old.open() as reader:
        write_atomically(old, "new")
        assert (reader.read(), old.read_text()) == ("old text", "new")
    assert list(old.parent.iterdir()) == [old]


def test_a_new_file_gets_the_usual_mode(old):
    write_atomically(old.with_name("new"), "new")
    assert identity(old.with_name("new")) == identity(old)


@needs_root
@pytest.mark.parametrize("may_give_away", [True, False])
def test_owner_group_and_mode_stay(old, monkeypatch, may_give_away):
    os.chown(old, 1234, 2345)
    old.chmod(0o2770)
    before = identity(old)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", failing(errno.EPERM))
    write_atomically(old, "new")
    assert (identity(old), old.read_text()) == (before, "new")


@pytest.mark.parametrize("content", ["", "new", "a text that is longer than the old one"])
@pytest.mark.parametrize("make_link", [Path.hardlink_to, Path.symlink_to])
def test_links_stay(old, make_link, content):
    link = old.with_name("link")
    make_link(link, old)
    write_atomically(link, content)
    assert (link.samefile(old), old.read_text()) == (True, content)
    assert sorted(old.parent.iterdir()) == [old, link]


def test_extended_attributes_stay(old):
    try:
        os.setxattr(old, "user.note", b"kept")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    write_atomically(old, "new")
    assert os.getxattr(old, "user.note") == b"kept"


def test_a_file_that_is_mounted_by_itself_is_written(old, monkeypatch):
    monkeypatch.setattr(Path, "replace", failing(errno.EBUSY))
    write_atomically(old, "new")
    assert old.read_text() == "new"


def test_a_private_file_is_private_while_it_is_written(old):
    old.chmod(0o600)
    with atomic_path(old) as scratch:
        scratch.write_text("a key")
        assert scratch.stat().st_mode & 0o077 == 0


def test_a_full_disk_leaves_a_linked_file_whole(old, monkeypatch):
    old.with_name("link").hardlink_to(old)
    monkeypatch.setattr(os, "posix_fallocate", failing(errno.ENOSPC))
    with pytest.raises(OSError, match=r"cannot write .*No space"):
        write_atomically(old, "a text that is longer than the old one")
    assert old.read_text() == "old text"


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_atomically(tmp_path / "pipe", "new")
