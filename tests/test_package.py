import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "kernels",
    "solvers",
    "svm",
    "version_space",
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


def test_the_example_learns_a_better_kernel(tmp_path):
    command = [sys.executable, "-m", "examples.learn_kernel", tmp_path / "plot.png"]
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    before, after = (
        tuple(map(float, figures)) for figures in re.findall(r"loss (\S+), error (\S+)%", output)
    )
    assert after[0] < before[0]
    assert after[1] <= before[1]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
