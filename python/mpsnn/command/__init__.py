"""The `mpsnn` command. docs/command.md describes it."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from .. import __version__, _core
from . import actions
from .reporting import USER_ERRORS, report


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.cmake_dir:
        print(Path(_core.__file__).parent / "lib" / "cmake" / "mpsnn")
        return 0
    if "action" not in options:
        parser.error("a command is required")
    try:
        return options.action(options) or 0
    except USER_ERRORS as error:
        report(error)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mpsnn", description="Run, inspect, time and convert convolutional networks.")
    parser.add_argument("--version", action="version", version=f"mpsnn {__version__}")
    parser.add_argument("--cmake-dir", action="store_true", help="print the folder for CMake's mpsnn_DIR")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", type=Path, metavar="MODEL", help="an .onnx or .mpsnn file")
    model.add_argument("--device", choices=["auto", "mps", "cuda", "cpu"])
    model.add_argument("--format", choices=["float32", "float16", "bfloat16"], help="how computed images are stored")
    model.add_argument("--threads", type=_count, metavar="N", help="CPU threads (default: all that may be used)")
    shapes = argparse.ArgumentParser(add_help=False, parents=[model])
    shapes.add_argument("--shape", type=_sizes, action="append", help="such as 1,3,224,224; once for each source")

    run = commands.add_parser("run", parents=[model], help="run a model on pictures or arrays")
    run.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="a picture, .npy, or .npz by source label")
    run.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="save each input's results here")
    run.add_argument("--force", action="store_true", help="replace results that are already in FOLDER")
    run.add_argument("--top", type=_count, default=5, metavar="K", help="how many scores to print (default: 5)")
    run.add_argument("--classes", type=Path, metavar="FILE", help="the name of each class, one on a line")
    pictures = run.add_argument_group(
        "pictures", "A picture becomes (pixel - mean) / std, with pixels from 0 to WHITE."
    )
    pictures.add_argument("--size", type=_sizes, metavar="H,W", help="resize (default: to the model's size, if fixed)")
    pictures.add_argument("--white", type=float, default=1, help="default: 1")
    pictures.add_argument("--mean", type=_numbers, default=[0], metavar="R,G,B")
    pictures.add_argument("--std", type=_numbers, default=[1], metavar="R,G,B")
    run.set_defaults(action=actions.run)

    commands.add_parser("info", parents=[shapes], help="describe a model").set_defaults(action=actions.info)

    bench = commands.add_parser("bench", parents=[shapes], help="time a model on random data")
    bench.add_argument("--seconds", type=float, default=2, help="how long to measure (default: 2)")
    bench.add_argument("--profile", action="store_true", help="also time each step")
    bench.set_defaults(action=actions.bench)

    convert = commands.add_parser("convert", parents=[shapes], help="convert between .onnx and .mpsnn")
    convert.add_argument("target", type=Path, metavar="TARGET", help="its suffix says which")
    convert.set_defaults(action=actions.convert)

    doctor = commands.add_parser("doctor", help="check each of this machine's devices on small cases")
    doctor.set_defaults(action=lambda _: import_module("mpsnn.doctor").main())
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= sys.maxsize:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(_count(size.strip()) for size in text.strip("()[], ").replace("x", ",").split(","))


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers joined by commas, got {text!r}") from None
