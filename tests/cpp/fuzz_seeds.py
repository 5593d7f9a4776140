"""Writes the inputs that fuzz_model_file.cpp starts from. Usage: python fuzz_seeds.py FOLDER EVERY_NODE_FILE"""

import json
import shutil
import sys
from pathlib import Path

import mpsnn
from safetensors import safe_open

folder, every_node = map(Path, sys.argv[1:])


def model_in(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()["mpsnn.model"]


for saved in (Path(__file__).parents[1] / "files").glob("*.mpsnn"):
    shutil.copy(saved, folder)
    (folder / f"{saved.stem}.json").write_text(model_in(saved))

# A small model for each node. The target has none of their tensors, so they get fresh weights.
for index, node in enumerate(mpsnn.load(every_node).nodes):
    seed = folder / f"node{index}.json"
    mpsnn.Graph(node).save(seed)
    model = json.loads(model_in(seed))
    model["parameters"] = [{"offset": 0.0, "gain": 1.0, "seed": 1}] * len(model["parameters"])
    seed.write_text(json.dumps(model, separators=(",", ":")))
