"""The installed package, as Python and C++ programs outside the checkout meet it."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import mpsnn
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open

ROOT = Path(__file__).parents[2]


@pytest.fixture
def built(tmp_path, shell):
    """Builds a copy of a CMake project against the installed package, and returns the build's folder."""
    if Path(mpsnn.__file__).is_relative_to(ROOT / "python"):
        pytest.skip("mpsnn is imported from its sources, which hold no CMake package")

    def build(project):
        shutil.copytree(project, tmp_path / "project")
        package = shell(sys.executable, "-m", "mpsnn", "--cmake-dir").strip()
        shell(sys.executable, "-m", "cmake", "-S", "project", "-B", "build", f"-Dmpsnn_DIR={package}")
        shell(sys.executable, "-m", "cmake", "--build", "build", "--parallel", "2")
        return tmp_path / "build"

    return build


def test_the_cpp_examples_agree_with_python(built, shell):
    programs = built(ROOT / "examples/cpp")
    assert shell(programs / "custom_padding") == "-49 -39 -39\n-19 -9 -9\n-19 -9 -9\n"
    from_python = np.array(shell(sys.executable, "project/save_model.py", "net.mpsnn").split(), float)
    assert from_python.sum() == pytest.approx(1)
    assert_allclose(np.array(shell(programs / "run_file", "net.mpsnn").split(), float), from_python, rtol=1e-6)


def test_cmake_install_gives_a_package_that_can_be_moved(shell, tmp_path):
    trees = sorted(ROOT.glob("build/cp3*/cmake_install.cmake"))
    if not trees:
        pytest.skip("it installs from the build folder that `pip install .` leaves in the checkout")
    cmake = (sys.executable, "-m", "cmake")
    shell(*cmake, "--install", trees[-1].parent, "--prefix", "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    shell(*cmake, "-S", ROOT / "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell(*cmake, "--build", "build", "--target", "custom_padding")
    assert shell(tmp_path / "build/custom_padding").startswith("-49 -39 -39\n")


def test_the_manual_s_program(built, shell, tmp_path):
    manual = (ROOT / "docs/cpp.md").read_text()
    program, linking = (re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1] for language in ("cpp", "cmake"))
    (tmp_path / "manual").mkdir()
    (tmp_path / "manual/app.cpp").write_text(program)
    preamble = "cmake_minimum_required(VERSION 3.24)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    (tmp_path / "manual/CMakeLists.txt").write_text(preamble + linking)
    assert shell(built(tmp_path / "manual") / "app").endswith("\n(8, 1, 1, 10)\n")


def test_every_node_means_the_same_in_cpp_and_python(built, shell, tmp_path):
    from_cpp, from_python = tmp_path / "cpp.mpsnn", tmp_path / "python.mpsnn"
    shell(built(Path(__file__).parent / "every_node") / "every_node", from_cpp)
    shell(sys.executable, "project/every_node.py", from_python)

    def nodes_in(path):
        with safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["mpsnn.model"])["nodes"]

    assert nodes_in(from_cpp) == nodes_in(from_python)
    assert from_cpp.read_bytes() == from_python.read_bytes()

    graph = mpsnn.load(from_cpp)
    classes = [mpsnn.nodes.loss.LossValueNode, *(getattr(mpsnn, name) for name in mpsnn.nodes.__all__)]
    assert {node.kind for node in graph.nodes} == {cls._kind for cls in classes if getattr(cls, "_kind", None)}
    graph.save(from_cpp)
    assert from_cpp.read_bytes() == from_python.read_bytes()


def test_importing_loads_only_numpy(shell):
    script = "import sys, numpy; before = set(sys.modules); import mpsnn; print(*set(sys.modules) - before)"
    packages = {name.partition(".")[0] for name in shell(sys.executable, "-c", script).split()}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"mpsnn"}


def test_the_stub_matches_the_extension():
    stub = ast.parse(Path(mpsnn.__file__).with_name("_core.pyi").read_text())

    def declared(body):
        return {item.target.id if isinstance(item, ast.AnnAssign) else getattr(item, "name", "_") for item in body}

    def public(names):
        return {name for name in names if not name.startswith("_")}

    assert public(declared(stub.body)) == public(dir(mpsnn._core))
    for item in stub.body:
        if isinstance(item, ast.ClassDef):
            assert public(declared(item.body)) == public(dir(getattr(mpsnn._core, item.name))), item.name
