"""What each subcommand does."""

import math
import statistics
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from tqdm import tqdm

import mpsnn

from .._arrays import Array
from .inputs import Preprocessing, Source, read_input
from .reporting import USER_ERRORS, report, result_text, shape_text


def run(options: Namespace) -> int:
    """A bad input is reported, and does not stop the others."""
    graph = _open_model(options)
    sources, labels = Source.all_of(graph), [result.label for result in graph.results]
    preprocessing = Preprocessing(options.size, options.white, options.mean, options.std)
    classes = options.classes.read_text("utf-8-sig").rstrip().splitlines() if options.classes else []
    targets = _targets(options, ".npy" if len(labels) == 1 else ".npz") if options.output else {}
    names = labels if all(labels) and len(set(labels)) == len(labels) else [f"arr_{n}" for n in range(len(labels))]
    failures = 0
    for path in tqdm(options.inputs, unit="file", leave=False, disable=True if len(options.inputs) == 1 else None):
        try:
            results = graph(_by_source(graph, read_input(path, sources, preprocessing)))
            named = dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))
            if targets:
                _save(targets[path], named)
            for name, result in named.items():
                subject = path if len(named) == 1 else f"{path}: {name}"
                tqdm.write(f"{subject}: {result_text(result, options.top, classes)}")
        except BrokenPipeError:
            raise
        except USER_ERRORS as error:
            report(error, path)
            failures += 1
    return int(failures > 0)


def info(options: Namespace) -> None:
    graph = _open_model(options)
    for source in Source.all_of(graph):
        print(f"source      {source.label!r} {source.layout} {shape_text(source.shape)}")
    for result in graph.results:
        print(f"result      {result.label!r}")
    kinds = Counter(node.kind for node in graph.nodes).most_common()
    print(f"nodes       {len(graph.nodes)}: {', '.join(f'{count} {kind}' for kind, count in kinds)}")
    print(f"parameters  {sum(math.prod(weights.shape) for weights in graph.parameters if weights.has_value):,}")
    print(f"runs on     {graph.device}, in {graph.options['format']}")
    shapes = _shapes(graph, options)
    if shapes is None:
        print("Pass --shape to see each node's shape and cost.")
    else:
        print(f"\n{graph.summary(shapes)}")


def bench(options: Namespace) -> None:
    graph = _open_model(options)
    shapes = _shapes(graph, options)
    if shapes is None:
        declared = " and ".join(shape_text(source.shape) for source in Source.all_of(graph))
        raise ValueError(f"the model takes {declared}; give the sizes with --shape")
    generator = np.random.default_rng(0)
    arrays = {source: generator.random(shape, np.float32) for source, shape in shapes.items()}

    def timed_run() -> float:
        start = time.perf_counter()
        graph(arrays)
        return time.perf_counter() - start

    first, deadline = timed_run(), time.perf_counter() + options.seconds
    times = [timed_run()]
    while time.perf_counter() < deadline:
        times.append(timed_run())
    median, operations = statistics.median(times), sum(step.operations for step in graph.steps(shapes))
    print(f"{graph.device}, {graph.options['format']}, {' and '.join(map(shape_text, shapes.values()))}")
    print(f"median {median * 1e3:.4g} ms, fastest {min(times) * 1e3:.4g} ms, of {len(times)} runs")
    print(f"{operations / median / 1e9:.4g} GFLOP/s; the first run, which compiles, took {first * 1e3:.4g} ms")
    if options.profile:
        print(f"\n{graph.profile(arrays)}")


def convert(options: Namespace) -> None:
    suffix = options.target.suffix.lower()
    if suffix not in {".onnx", ".mpsnn"}:
        raise ValueError(f"{options.target}: the target's suffix must be .onnx or .mpsnn")
    graph = _open_model(options)
    if suffix == ".mpsnn":
        graph.save(options.target)
    else:
        graph.to_onnx(options.target, *([_shapes(graph, options)] if options.shape else []))


def _open_model(options: Namespace) -> mpsnn.Graph:
    chosen: dict[str, Any] = {name: value for name in ("device", "format", "threads") if (value := vars(options)[name])}
    if options.model.suffix.lower() == ".onnx":
        return mpsnn.from_onnx(options.model, **chosen)
    return mpsnn.load(options.model, **chosen)


def _by_source(graph: mpsnn.Graph, values: Sequence[Any]) -> dict[mpsnn.ImageNode, Any]:
    return dict(zip(graph.sources, values, strict=True))


def _shapes(graph: mpsnn.Graph, options: Namespace) -> dict[mpsnn.ImageNode, Any] | None:
    """The shapes that --shape gives, or else those that the model fixes, with a batch of one."""
    declared = [source.shape for source in Source.all_of(graph)]
    if options.shape:
        if len(options.shape) != len(declared):
            raise ValueError(f"the model has {len(declared)} sources, but --shape was given {len(options.shape)} times")
        return _by_source(graph, options.shape)
    fixed = [tuple(map(abs, shape)) for shape in declared if shape is not None and -1 not in shape[1:]]
    return _by_source(graph, fixed) if len(fixed) == len(declared) else None


def _targets(options: Namespace, suffix: str) -> dict[Path, Path]:
    """Where each input's results go. It refuses before any work if something would be lost."""
    targets = {path: options.output / (path.stem + suffix) for path in options.inputs}
    inputs = {path.resolve() for path in options.inputs}
    owners: dict[str, Path] = {}
    for path, target in targets.items():
        # A Mac's file system does not tell upper case from lower.
        if (owner := owners.setdefault(target.name.casefold(), path)) != path:
            raise ValueError(f"the results of {owner} and {path} would both go to {target}")
        if target.resolve() in inputs:
            raise ValueError(f"the result would replace the input {target}; choose another folder")
        if target.exists() and not options.force:
            raise ValueError(f"{target} exists; pass --force to replace it")
    options.output.mkdir(parents=True, exist_ok=True)
    return targets


def _save(target: Path, results: dict[str, Array]) -> None:
    if len(results) == 1:
        np.save(target, next(iter(results.values())))
        return
    # np.savez takes the names as keyword arguments, so it cannot write a result that is labelled "file".
    with ZipFile(target, "w") as archive:
        for name, result in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, result)
