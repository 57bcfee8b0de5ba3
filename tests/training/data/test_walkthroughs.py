"""The commands in docs/walkthroughs.md, as a reader would paste them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parents[3]
SECTIONS = (ROOT / "docs" / "walkthroughs.md").read_text("utf-8").split("\n## ")[1:]


@pytest.mark.parametrize(
    ("section", "patients"),
    list(zip(SECTIONS, (16, 14, 6), strict=True)),
    ids=["icu", "pk", "fhir"],
)
def test_walkthrough(section, patients, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert ("Cross-validated" in done.stdout) == ("flatter" in done.stderr) == ("NONMEM" in section)
    (out,) = (tmp_path / "out").glob("*-forecasts.*")
    forecasts = (pl.read_csv if out.suffix == ".csv" else pl.read_parquet)(out)
    assert forecasts["patient"].n_unique() == patients
    assert (forecasts["q0.05"] < forecasts["q0.95"]).all()
