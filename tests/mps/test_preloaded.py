"""Runs other tests in a process whose "mps" device is a preloaded library."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUITES = [
    "tests/mps/test_calls.py",
    "tests/mps/test_device.py",
    "tests/ops",
    "tests/onnx/test_families.py::test_fixed_sizes_agree_on_every_device",
    "tests/test_arrays.py",
    "tests/test_cases.py",
    "tests/test_gradient_filters.py",
    "tests/test_padding.py",
    "tests/test_trainer.py",
    # Its 20,000 runs take the stand-in minutes. test_calls.py counts objects instead.
    "--deselect=tests/test_cases.py::test_no_leak_for_each_call",
]


@pytest.fixture(scope="module")
def build():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the stand-in's Objective-C runtime is for Linux on x86-64")
    compiler = shutil.which("clang++-19") or shutil.which("clang++")
    if not compiler or not shutil.which("make"):
        pytest.skip("the stand-in needs clang, lld and make")
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    library = next(path for path in mapped if Path(path).name.startswith("libmpsnn.so"))
    folder = ROOT / "build" / f"stand-in-{hashlib.sha256(library.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    settings = [f"CXX={compiler}", f"BUILD={folder}", f"LIBRARY={library}"]
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "-C", ROOT / "tests/mps/stand_in", *settings], check=True)
    return folder


def run_pytest(library, *paths):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--device", "mps", *paths]
    # Capturing at the level of file descriptors would lose the message of an abort.
    run = subprocess.run(
        [*command, "--capture=sys"],
        cwd=ROOT,
        env={**os.environ, "LD_PRELOAD": str(library)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout.splitlines()[-1], run.stdout


def test_a_lowered_program_gives_the_same_results_on_the_cpu(build):
    run_pytest(build / "liblowered_on_cpu.so", "tests/ops")


def test_the_device_over_the_stand_in(build):
    run_pytest(build / "libstand_in.so", *SUITES)
