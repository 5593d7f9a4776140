"""Saving replaces a file whole, or not at all."""

import errno
import os
import signal
import stat
import subprocess
import sys

import mpsnn
import numpy as np
import pytest

# A limit on file size stops the write part way: with an error, as a full disk does, or with a signal that kills.
SAVE_PAST_A_LIMIT = """
import resource, signal, sys
import numpy as np, mpsnn
graph = mpsnn.Graph(mpsnn.ConvolutionNode(mpsnn.ImageNode(), np.ones((100, 3, 3, 100))), device="cpu")
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    graph.save(sys.argv[1])
except OSError as error:
    sys.exit(error.errno)
"""


def times(factor):
    return mpsnn.Graph(mpsnn.ImageNode() * factor)


def factor_in(path):
    return mpsnn.load(path)(np.ones((1, 1, 1, 1))).item()


@pytest.mark.parametrize(("action", "status", "files"), [("SIG_IGN", errno.EFBIG, 1), ("SIG_DFL", -signal.SIGXFSZ, 2)])
def test_a_full_disk_or_a_kill_leaves_the_old_file(path, action, status, files):
    times(2).save(path)
    assert subprocess.run([sys.executable, "-c", SAVE_PAST_A_LIMIT, path, action]).returncode == status
    assert factor_in(path) == 2
    assert len(list(path.parent.iterdir())) == files


def test_permissions_and_links_are_kept(path):
    link = path.with_name("latest.mpsnn")
    link.symlink_to(path.name)
    times(2).save(link)
    path.chmod(0o660)
    times(3).save(link)
    assert (link.is_symlink(), factor_in(path), stat.S_IMODE(path.stat().st_mode)) == (True, 3, 0o660)


@pytest.mark.parametrize("name", ["größe 名前.mpsnn", "x" * 255, "relative"])
def test_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    times(2).save(name)
    assert (factor_in(name), [entry.name for entry in tmp_path.iterdir()]) == (2, [name])


def test_only_a_regular_file_is_replaced(path):
    with pytest.raises(FileNotFoundError):
        times(2).save(path / "inner.mpsnn")
    with pytest.raises(IsADirectoryError):
        times(2).save(path.parent)
    os.mkfifo(path)
    with pytest.raises(ValueError, match="must be a regular file"):
        times(2).save(path)
    assert path.is_fifo()
