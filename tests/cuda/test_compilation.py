"""NVRTC compiles the kernels only at run time. This makes it do so on a machine without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import mpsnn
import pytest

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def _needs_the_device():
    try:
        mpsnn.Graph(mpsnn.ImageNode() * 2, device="cuda")
    except ValueError as error:
        if "not in this build" in str(error):
            pytest.skip(str(error))


def test_every_kernel_compiles(tmp_path):
    library = re.search(r"\S*libmpsnn\.so\S*", Path("/proc/self/maps").read_text())[0]
    calls = {name.decode() for name in re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", Path(library).read_bytes())}
    (tmp_path / "rest.c").write_text("".join(f"__attribute__((weak)) int {call}() {{ return 0; }}\n" for call in calls))
    build = ["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", HERE / "idle_driver.c", "rest.c"]
    subprocess.run(build, cwd=tmp_path, check=True)

    libraries = os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("LD_LIBRARY_PATH")])])
    environment = os.environ | {"LD_LIBRARY_PATH": libraries, "XDG_CACHE_HOME": str(tmp_path)}
    steps = subprocess.check_output([sys.executable, HERE / "compile_kernels.py"], env=environment, text=True)
    for expected in [
        "convolution+relu: tensor cores",
        "convolution_weight_gradient: tensor cores",
        "convolution_weight_gradient: direct",
        ": stem",
        ": depthwise",
        "convolution_transpose: direct",
        "max_pooling:",
        "max_pooling_gradient:",
        "resample:",
        "random:",
        "steps in one launch",
    ]:
        assert expected in steps
