"""Each way of getting mpsnn installs outside the checkout. These build the library again: `pytest -m rebuilds`."""

import re
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.rebuilds


@pytest.fixture(autouse=True)
def _build_in_the_test_s_folder(tmp_path, monkeypatch):
    """With one base folder for all paths, a compiler cache knows the sources wherever pip unpacks them."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))


@pytest.fixture
def check_install(tmp_path, shell):
    def check(requirement):
        shell(sys.executable, "-m", "venv", "--without-pip", "venv")
        programs = tmp_path / "venv" / "bin"
        shell(sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile", requirement)
        example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
        shell(programs / "python", "-I", "-c", example[1])
        assert shell(programs / "mpsnn", "--version") == f"mpsnn {version('mpsnn')}\n"
        assert Path(shell(programs / "mpsnn", "--cmake-dir").strip(), "mpsnnConfig.cmake").is_file()

    return check


def test_sdist(tmp_path, shell, check_install):
    shell(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", ROOT)
    check_install(*tmp_path.glob("dist/*.tar.gz"))


def test_wheel(tmp_path, shell, check_install):
    shell(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert wheel.stat().st_size < 10_000_000
    with zipfile.ZipFile(wheel) as archive:
        assert {"mpsnn/py.typed", "mpsnn/_core.pyi", "mpsnn/include/mpsnn/mpsnn.h"} <= set(archive.namelist())
    check_install(wheel)


def test_git_url(check_install):
    check_install(f"git+{ROOT.as_uri()}")
