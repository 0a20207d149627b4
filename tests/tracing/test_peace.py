"""Everyday ways to get data and to train are inputs or followed, and so are decided."""

import argparse
import json
import logging
import math
import os
import pickle
import random
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

import tensorlens as tl

DATA = np.random.default_rng(0).normal(size=(16, 4)).astype("f4")
TABLE = pd.DataFrame(DATA, columns=list("abcd"))


class Doubled(torch.utils.data.Dataset):
    def __len__(self):
        return len(DATA)

    def __getitem__(self, index):
        return DATA[index] * 2.1, float(DATA[index, 0])


def lines_between_prints(folder):
    total = 0.0
    for line in (folder / "data.csv").read_text().splitlines():
        total += float(line.split(",")[0]) ** 2
        print(f"so far {total:.3f}")
        print(f"so far {total:.3f}", file=sys.stderr)
        sys.stdout.write(f"{total:.3f}")
        logging.getLogger("example").debug("so far %f", total)
    return total


def timed(_):
    start, result = time.perf_counter(), DATA.var(0)
    return result if time.perf_counter() - start < 1000 else None


def a_key_that_is_missing(_):
    known = {"a": DATA.var()}
    try:
        return known["b"]
    except KeyError:
        return known["a"]


def training(_):
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(4, 2, 8)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule, losses = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10), []
    for (x,) in DataLoader(TensorDataset(torch.from_numpy(DATA)), 8, shuffle=True):
        loss = (model(x) - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item() * schedule.get_last_lr()[0])
    return losses


def options(_):
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate", type=float, default=0.01)
    return DATA * parser.parse_args(["--rate", "0.1"]).rate


def a_printed_percentage(_):
    print(int(100 * np.corrcoef(DATA.T)[0, 1]), f"{round(np.corrcoef(DATA.T)[0, 2])}")
    return DATA * 1.1


def quasi_newton(_):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(4, 1), torch.from_numpy(DATA)
    optimizer = torch.optim.LBFGS(model.parameters())

    def closure():
        optimizer.zero_grad()
        loss = (model(x)[:, 0] - x[:, 0] ** 2).square().mean()
        loss.backward()
        return loss

    optimizer.step(closure)
    return closure().item()


def a_progress_bar(_):
    bar, total = tqdm(DATA[0] * 1.1), 0.0
    for each in bar:
        total += each * float("1.5")
        bar.set_description(f"{total:.2f}")
    return total


WORK = {
    "np.load": lambda folder: np.load(folder / "data.npy").std(0),
    "np.loadtxt": lambda folder: np.loadtxt(folder / "data.csv", delimiter=",").std(0),
    "read_csv": lambda folder: pd.read_csv(folder / "data.csv").to_numpy().std(0),
    "json": lambda folder: np.std(json.loads((folder / "data.json").read_text())),
    "pickle": lambda folder: pickle.loads((folder / "data.pickle").read_bytes()).std(0),
    "a table": lambda _: TABLE["a"].values.var() + TABLE[["a", "b"]].to_numpy().var(),
    "draws": lambda _: np.random.default_rng(0).random(3) * random.Random(0).gauss(0, 1),
    "sampling": lambda _: DATA[torch.multinomial(torch.from_numpy(DATA[0]).softmax(0), 1)] / 3,
    "constants": lambda _: DATA * np.pi * math.e + np.finfo("f4").eps + float("1e-3"),
    "a dataset": lambda _: sum(
        x.square().sum() + y.square().sum() for x, y in DataLoader(Doubled(), 8)
    ),
    **{f.__name__: f for f in (options, a_printed_percentage, quasi_newton, a_progress_bar)},
    **{f.__name__: f for f in (lines_between_prints, timed, a_key_that_is_missing, training)},
}


@pytest.mark.parametrize("name", WORK)
def test_sound_work_is_ok(name, tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    np.savetxt(tmp_path / "data.csv", DATA, delimiter=",")
    (tmp_path / "data.json").write_text(json.dumps(DATA.tolist()))
    (tmp_path / "data.pickle").write_bytes(pickle.dumps(DATA))
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    audit = tl.audit(WORK[name], tmp_path)
    assert audit.ok, audit.summary
