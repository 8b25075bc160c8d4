import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "kernels",
    "solvers",
    "svm",
    "version_space",
    "clustering",
    "maps",
    "prototypes",
    "trees",
    "preprocessing",
    "metrics",
    "compose",
    "selection",
    "plot",
]


def test_imports_run_one_way():
    for path in (ROOT / "jaxlearn").glob("*/*.py"):
        for imported in re.findall(r"from jaxlearn\.(\w+)", path.read_text("utf-8")):
            assert LAYERS.index(imported) <= LAYERS.index(path.parent.name), path


@pytest.mark.parametrize(
    "name", ["learn_kernel", "kernel_sum", "deep_kernel", "influential_rows", "encoder_and_map"]
)
def test_an_example_lowers_the_held_out_error(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "plot.png")])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    before, after = map(float, re.findall(r"held-out error ([\d.]+)", capsys.readouterr().out))
    assert after < 0.7 * before
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
