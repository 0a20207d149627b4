"""A model of 1 GB, saved with two sizes of shard: the verdict and the private memory of `diff`."""

import json
import sys
import tempfile
from pathlib import Path

import checkpoints
import numpy as np
from measuring import run_python
from safetensors.numpy import save_file

MOST_MEGABYTES = 300


def write(folder, tensors, count):
    folder.mkdir()
    homes = {}
    for at, names in enumerate(np.array_split(list(tensors), count), 1):
        file = f"model-{at:05}-of-{count:05}.safetensors"
        save_file({str(name): tensors[name] for name in names}, folder / file)
        homes |= dict.fromkeys(names, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


def main():
    rng, shapes = np.random.default_rng(0), checkpoints.transformer(250_000_000)
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    with tempfile.TemporaryDirectory() as home:
        folders = [write(Path(home, str(count)), tensors, count) for count in (3, 11)]
        run = run_python("-c", checkpoints.DIFF, *folders)
    print(f"{run.output.splitlines()[0]} {run.private_megabytes:.0f} MB of private memory.")
    return not run.output.startswith("Identical") or run.private_megabytes > MOST_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
