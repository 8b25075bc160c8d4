"""Run the cases whose "family: table name" has every word, and print their rows."""

import argparse
import importlib
from pathlib import Path

import jax

from benchmarks import page
from benchmarks.harness import measure

PAGE, README = (Path(__file__).parents[1] / own for own in ("docs/benchmarks.md", "README.md"))
FAMILIES = {
    name: importlib.import_module(f"benchmarks.{name}")
    for name in (
        "sweep", "svm", "version_space", "selection", "clustering", "maps", "prototypes", "trees",
        "networks", "baselines", "limits",
    )
}  # fmt: skip


def recorded(text, family):
    """The results that the page holds."""
    return [
        page.as_result(name.partition(": ")[2], row)
        for name in page.names(text)
        if name.startswith(f"{family}: ")
        for row in page.read(text, name)
    ]


def summarised(text, readme):
    """Both files, with the summaries that follow from the page's tables."""
    targets = {}
    for name, family in FAMILIES.items():
        rows = page.as_targets(family.summarise(recorded(text, name)))
        text, targets = page.write(text, name, rows), targets | {r["Measure"]: r for r in rows}
    headlines = [targets[row["Measure"]] for row in page.read(readme, "headlines")]
    losses = FAMILIES["sweep"].losses(recorded(text, "sweep"))
    return text, page.write(page.write(readme, "headlines", headlines), "losses", losses)


def record(table, order, row):
    """Put one row into the page at once, so that a run that is cut short loses nothing."""
    text = PAGE.read_text("utf-8")
    rows = {own["Case"]: own for own in [*page.read(text, table), row]}
    text = page.write(text, table, [rows[name] for name in order if name in rows])
    texts = summarised(text, README.read_text("utf-8"))
    for path, own in zip((PAGE, README), texts, strict=True):
        path.write_text(own, "utf-8")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--write", action="store_true", help="update the docs and the README")
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for name, family in FAMILIES.items():
        cases = list(family.cases())
        for case in cases:
            table = f"{name}: {case.table}"
            if all(word in f"{table} {case.name}" for word in options.words):
                row = page.as_row(measure(case))
                print(table, *(f"{a}: {b}" for a, b in row.items() if b), sep=" | ", flush=True)
                if options.write:
                    record(table, [own.name for own in cases if own.table == case.table], row)


if __name__ == "__main__":
    main()
