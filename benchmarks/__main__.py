"""``python -m benchmarks [word ...]`` runs the cases whose "family table name" has every word."""

import itertools
import sys

import jax

from benchmarks import (
    baselines,
    clustering,
    maps,
    networks,
    prototypes,
    selection,
    svm,
    trees,
    version_space,
)
from benchmarks.harness import measure, print_table

FAMILIES = {
    "svm": svm,
    "version_space": version_space,
    "selection": selection,
    "clustering": clustering,
    "maps": maps,
    "prototypes": prototypes,
    "trees": trees,
    "networks": networks,
    "baselines": baselines,
}


def main(words):
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for name, family in FAMILIES.items():
        chosen = (
            case
            for case in family.cases()
            if all(word in f"{name} {case.table} {case.name}" for word in words)
        )
        results = []
        for table, cases in itertools.groupby(chosen, lambda case: case.table):
            rows = [measure(case) for case in cases]
            print_table(f"{name}: {table}", rows)
            results += rows
        if results:
            print("\n| Measure | Target | Measured |\n|---|---|---|")
        for (description, target), figure in family.summarise(results).items():
            if figure:
                print(f"| {description} | {target} | {figure:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
