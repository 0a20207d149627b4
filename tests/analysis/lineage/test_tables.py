"""Lineage through pandas, column by column."""

import numpy as np
import pandas as pd
import pytest

import tensorlens as tl

IDS = 2**60 + np.array([1, 77, 301])


def accounts(ids):
    return pd.DataFrame({"key": [0, 1, 2], "account": ids})


def joined(ids, how="left"):
    return pd.DataFrame({"key": [0, 1, 2, 3]}).merge(accounts(ids), on="key", how=how)


ROUTES = {
    ".merge(": lambda ids: joined(ids)["account"].to_numpy(),
    ".reindex(": lambda ids: accounts(ids).reindex(range(4))["account"],
    ".values": lambda ids: accounts(ids).assign(share=0.5).values,
    "pd.concat(": lambda ids: pd.concat([accounts(ids), pd.DataFrame({"key": [3]})]),
    ".astype(": lambda ids: pd.Series(ids).astype(float).sort_values(ascending=False),
}


@pytest.mark.parametrize("line", ROUTES)
def test_ids_that_become_floats_are_found_and_named(line):
    found = tl.lineage(tl.track(ROUTES[line])(IDS))
    [step] = found.steps
    assert found.dtypes == ["int64", "float64"] and line in step.source
    assert step.max_abs_loss == max(abs(int(float(x)) - x) for x in IDS.tolist())
    assert all(f"{x} became {int(float(x))}" in found.summary for x in IDS.tolist())


def test_small_ids_lose_nothing_and_the_cause_is_the_missing_value():
    [step] = tl.lineage(tl.track(joined)(IDS - 2**60)["account"]).steps
    assert (step.lossy, step.cause, step.implicit) == (False, "missing", True)


@pytest.mark.parametrize("args", [(IDS, "inner"), (pd.array(IDS, "Int64"), "left")])
def test_a_full_match_or_a_nullable_dtype_changes_nothing(args):
    column = tl.track(joined)(*args)["account"]
    assert tl.lineage(column).dtypes == ["int64"] and column[:3].tolist() == IDS.tolist()


def test_an_earlier_loss_stays_with_its_column():
    def work(x):
        table = pd.DataFrame({"narrow": x.astype("float32"), "wide": x})
        return table.sort_values("wide", ascending=False)

    table = tl.track(work)(np.array([0.1, 0.2]))
    assert tl.lineage(table["narrow"]).dtypes == ["float64", "float32"]
    assert tl.lineage(table["wide"]).dtypes == ["float64"]


def test_a_row_of_mixed_columns_rounds_its_id():
    row = tl.track(lambda table: table.iloc[1])(accounts(IDS).assign(share=0.5))
    assert tl.lineage(row).steps[0].max_abs_loss == IDS[1] - int(row["account"]) == 77


def test_arithmetic_on_large_ids_is_not_called_lossless():
    [step] = tl.lineage(tl.track(lambda ids: pd.Series(ids) / 2)(IDS)).steps
    assert step.lossy is None
