import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from icl_cp.cli import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["icl-cp", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def houses():
    """20 rows with identifiers, a date, gaps, and categories that occur once, twice and often."""
    rng = np.random.default_rng(0)
    area = rng.uniform(500, 2000, 20).round(2)
    table = pd.DataFrame(
        {
            "id": rng.permutation(900)[:20],
            "serial": 101 + rng.permutation(20),
            "owner": [f"owner {letter}" for letter in "abcdefghijklmnopqrst"],
            "sold": pd.date_range("2021-03-14", periods=20, freq="41D").date,
            "area": area,
            "rooms": rng.integers(1, 7, 20).astype(float),
            "district": ["Zürich", "south"] * 7 + ["east", "east", "west", "north", None, None],
            "price": (3 * area + rng.normal(0, 300, 20) - 2500).round(2),
        }
    )
    table.loc[[2, 9], "area"] = np.nan
    table.loc[5, "rooms"] = np.nan
    return table
