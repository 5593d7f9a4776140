"""Checks the stand-in's declarations, which are all that the device can call, against a published list of Apple's API.

The list is an npm package of TypeScript declarations, generated from the macOS SDK.
"""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

PACKAGE = "@nativescript/macos-node-api@0.4.0"
ROOT = Path(__file__).parents[2]
# The compiler's own class for string literals, and a method that ARC forbids calling.
UNLISTED = {"NSConstantString", "dealloc"}


def objective_c(paths):
    return re.sub(r"//.*", "", "\n".join(path.read_text() for path in paths))


HEADERS = objective_c((ROOT / "tests/mps/stand_in/include").glob("*/*.h"))
DEVICE = objective_c([*(ROOT / "cpp/devices/mps").glob("*.h"), *(ROOT / "cpp/devices/mps").glob("*.mm")])


class Api:
    def __init__(self, text):
        self.functions = set(re.findall(r"^declare function (\w+)", text, re.M))
        self.values = {
            (name, member): int(value)
            for name, body in re.findall(r"^declare const (\w+): \{\n(.*?)^\}", text, re.M | re.S)
            for member, value in re.findall(r"(\w+): (-?\d+)", body)
        }
        self.parents, self.own = {}, {}
        for name, head, body in re.findall(r"^declare (?:class|interface) (\w+)(.*?)\{\n(.*?)^\}", text, re.M | re.S):
            self.parents.setdefault(name, set()).update(set(re.findall(r"\w+", head)) - {name})
            members = re.findall(r"^  (static )?(readonly )?(?:get |set )?(\w+)", body, re.M)
            self.own.setdefault(name, set()).update((bool(static), member) for static, _, member in members)
            self.own[name].update((False, f"{member}=") for _, readonly, member in members if not readonly)

    def ancestors(self, name):
        return {name}.union(*(self.ancestors(parent) for parent in self.parents[name] if parent in self.parents))

    def members(self, name):
        return set().union(*(self.own[ancestor] for ancestor in self.ancestors(name)))

    def value_of(self, enum, enumerator):
        """The package drops the start that an enum's names share."""
        matches = [
            (len(member), value)
            for (name, member), value in self.values.items()
            if name == enum and enumerator.endswith(member)
        ]
        return max(matches, default=(0, None))[1]


@pytest.fixture(scope="module")
def apple(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("fetching the list of Apple's API needs npm")
    folder = tmp_path_factory.mktemp("api")
    fetched = subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=folder, capture_output=True, text=True)
    if fetched.returncode != 0:
        pytest.skip(f"npm could not fetch {PACKAGE}: {fetched.stderr}")
    with tarfile.open(folder / fetched.stdout.strip()) as archive:
        frameworks = "Runtime", "Foundation", "Metal", "MetalPerformanceShaders"
        return Api("".join(archive.extractfile(f"package/types/{name}.d.ts").read().decode() for name in frameworks))


def methods(body):
    """Each method as (is of the class, name). The package joins a selector's parts in camel case."""
    for sign, declaration in re.findall(r"^([-+]) ([^;{]*)", body, re.M):
        while "(" in declaration:
            declaration = re.sub(r"\([^()]*\)", " ", declaration)
        first, *rest = re.findall(r"(\w+):", declaration) or declaration.split()
        yield sign == "+", first + "".join(part[0].upper() + part[1:] for part in rest)


def properties(body):
    for attributes, name in re.findall(r"^@property\((.*?)\).*?(\w+);", body, re.M):
        yield "class" in attributes, name
        if "readonly" not in attributes:
            yield False, f"{name}="


def test_classes_and_selectors(apple):
    declared = re.findall(r"^@(interface|protocol) (\w+)\b(?!;)(.*?)$(.*?)^@end", HEADERS, re.M | re.S)
    assert len(declared) == HEADERS.count("@end")
    for kind, name, head, body in declared:
        if name in UNLISTED:
            continue
        listed = "NSObjectProtocol" if (kind, name) == ("protocol", "NSObject") else name
        assert listed in apple.own
        assert set(re.findall(r"\b(?:NS|MTL|MPS)\w+", head)) - {"NSObject"} <= apple.ancestors(listed), name
        members = {member for member in [*methods(body), *properties(body)] if member[1] not in UNLISTED}
        if kind == "protocol":
            # TypeScript cannot say that a protocol has a class member, so the package puts it on the adopters.
            members -= {member for member in apple.own["NSData"] if member[0]}
        assert members <= apple.members(listed), name


def test_enum_values_and_functions(apple):
    enums = re.findall(r"^enum (\w+) : \w+ \{(.*?)\}", HEADERS, re.M | re.S)
    assert len(enums) == HEADERS.count("enum ")
    for enum, body in enums:
        for enumerator, value in (entry.split("=") for entry in body.split(",") if entry.strip()):
            assert apple.value_of(enum, enumerator.strip()) == int(value), enumerator
    functions = set(re.findall(r"^[\w<>]+ (\w+)\(.*\);", HEADERS, re.M))
    assert functions
    assert functions <= apple.functions


def test_the_devices_classes_implement_only_methods_that_apple_calls(apple):
    """A misspelt optional method would compile, and never be called."""
    interfaces = re.findall(r"^@interface (\w+) (.*?)$(.*?)^@end", DEVICE, re.M | re.S)
    ours = {method for _, _, body in interfaces for method in methods(body)}
    implementations = re.findall(r"^@implementation (\w+)(.*?)^@end", DEVICE, re.M | re.S)
    assert len(implementations) == DEVICE.count("@implementation") > 0
    for name, body in implementations:
        heads = " ".join(head for declared, head, _ in interfaces if declared == name)
        known = set().union(*map(apple.members, re.findall(r"\b(?:NS|MPS)\w+", heads)))
        assert set(methods(body)) - ours <= known | {(True, "supportsSecureCoding")}, name
