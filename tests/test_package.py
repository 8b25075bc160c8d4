import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import page
from benchmarks.__main__ import FAMILIES, PAGE, README, summarised
from jaxlearn.core.learner import Learner
from tests.subjects import DOCS, EXCEPTIONS, LEARNERS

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
    "boosting",
    "preprocessing",
    "networks",
    "baselines",
    "metrics",
    "compose",
    "selection",
    "plot",
    "files",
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


@pytest.mark.parametrize("name", ["convolutional_digits", "recurrent_sequence", "overfitting"])
def test_an_example_of_networks_reaches_its_score(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "plot.png")])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    *others, last = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))
    assert last < min(others) / 5 if others else last >= 97


def test_every_learner_is_found_documented_and_benchmarked():
    def concrete(base):
        for kind in base.__subclasses__():
            yield from concrete(kind)
            public = kind.__module__.startswith("jaxlearn") and kind.__name__[0] != "_"
            if public and not inspect.isabstract(kind):
                yield kind

    assert set(concrete(Learner)) == set(LEARNERS.values())
    assert {name for name, _ in EXCEPTIONS} <= set(LEARNERS)
    benchmarks = "".join(map(inspect.getsource, FAMILIES.values()))
    for name, kind in LEARNERS.items():
        assert ">>>" in kind.__doc__
        assert "gradient" in kind.__doc__
        assert name in (DOCS / "api.md").read_text("utf-8")
        assert f'"{name}"' in benchmarks


@pytest.mark.filterwarnings("ignore")
def test_the_benchmark_page_has_every_table_and_the_summaries_follow_from_them():
    texts = PAGE.read_text("utf-8"), README.read_text("utf-8")
    tables = {f"{name}: {case.table}" for name, own in FAMILIES.items() for case in own.cases()}
    assert tables <= set(page.names(texts[0]))
    assert summarised(*texts) == texts


def test_importing_changes_no_setting_and_loads_no_extra():
    program = (
        "import sys, jax; before = dict(jax.config.values); import jaxlearn;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not {'matplotlib', 'sklearn', 'pandas', 'tqdm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=DOCS.parent)
