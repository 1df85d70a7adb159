"""Whatever stops a save, the old file stays whole."""

import errno
import os
import signal
import stat
import subprocess
import sys

import pytest

import gpuboost as gb

from ..support import HANG_SECONDS, ROOT, fit, make_table

pytestmark = pytest.mark.skipif(os.name != "posix", reason="These need POSIX files and signals.")

# The kernel lets 2000 bytes of a file through, and then fails the write or kills the process.
LIMITED_SAVE = """
import resource, signal, sys
import gpuboost as gb

model = gb.load(sys.argv[1]).set_params(tol=0.5)
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    model.save(sys.argv[1])
except OSError as error:
    sys.exit(error.errno)
"""


@pytest.fixture
def model(path):
    model = fit(*make_table(50, 2))
    model.save(path)
    return model


def limited_save(path, handler):
    command = sys.executable, "-B", "-c", LIMITED_SAVE, path, handler
    return subprocess.run(command, cwd=ROOT, timeout=HANG_SECONDS).returncode


def test_a_full_disk(model, path):
    before = path.read_bytes()
    assert limited_save(path, "SIG_IGN") == errno.EFBIG
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_kill_halfway_through(model, path):
    before = path.read_bytes()
    assert limited_save(path, "SIG_DFL") == -signal.SIGXFSZ
    assert path.read_bytes() == before
    (draft,) = path.parent.glob(".gpuboost-*.tmp")
    with pytest.raises(ValueError, match="is truncated"):
        gb.load(draft)


def test_ctrl_c(model, path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(tol=0.5).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_the_bytes_are_flushed_before_the_name_and_then_the_name(model, path, monkeypatch):
    old, flushed = path.stat().st_ino, []

    def note(descriptor):
        status = os.fstat(descriptor)
        what = "folder" if stat.S_ISDIR(status.st_mode) else status.st_size
        flushed.append((what, "old" if path.stat().st_ino == old else "new"))

    monkeypatch.setattr(os, "fsync", note)
    model.save(path)
    assert flushed == [(path.stat().st_size, "old"), ("folder", "new")]


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(model, path):
    path.chmod(0o604)
    umask = os.umask(0o027)
    try:
        for each in (path, path.with_name("new")):
            model.save(each)
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, path.with_name("new"))]
    assert modes == [0o604, 0o640]


def test_a_link_is_followed(model, path):
    (link := path.with_name("latest")).symlink_to(path.name)
    model.set_params(tol=0.5).save(link)
    assert link.is_symlink()
    assert gb.load(path).tol == 0.5


def test_paths_that_will_not_do(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for wrong in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="not a regular file"):
            model.save(wrong)
    for use in (model.save, gb.load):
        with pytest.raises(FileNotFoundError, match="absent/model'"):
            use(tmp_path / "absent" / "model")
    with pytest.raises(NotADirectoryError, match="pipe/model'"):
        model.save(tmp_path / "pipe" / "model")
