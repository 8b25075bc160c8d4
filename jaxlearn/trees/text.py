"""A tree in words: as an outline, as a Graphviz graph, and as one row's path."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.trees.tree import Tree

_LISTED_CLASSES = 3


def ancestry(tree: Tree, node: int) -> list[int]:
    """The nodes from the root down to `node`."""
    parents, line = np.asarray(tree.parents()), [node]
    while line[-1]:
        line.append(int(parents[line[-1]]))
    return line[::-1]


def _one_line(value: Any) -> str:
    return "".join(own if own.isprintable() else repr(own)[1:-1] for own in str(value))


class Wording(NamedTuple):
    """A concrete tree, with the user's names for its columns, categories and classes."""

    tree: Tree
    names: tuple[str, ...]
    categories: tuple[tuple[Any, ...] | None, ...]
    classes: list[Any] | None
    criterion: str

    def test(self, node: int, passes: bool = True) -> str:
        """The node's test, or its opposite."""
        feature, threshold = int(self.tree.feature[node]), self.tree.threshold[node]
        name, categories = _one_line(self.names[feature]), self.categories[feature]
        if np.isinf(threshold):
            return f"{name} is {'missing' if passes == (categories is not None) else 'known'}"
        if categories is not None:
            return f"{name} {'==' if passes else '!='} {_one_line(categories[int(threshold)])}"
        return f"{name} {'<=' if passes else '>'} {threshold!s}"

    def answer(self, node: int) -> str:
        """What the node predicts."""
        value = np.asarray(self.tree.value[node])
        if self.classes is None:
            return f"{value[0]:.6g}"
        listed = [own for own in np.argsort(-value, kind="stable")[:_LISTED_CLASSES] if value[own]]
        return ", ".join(f"{_one_line(self.classes[own])} {value[own]:.0%}" for own in listed)

    def summary(self, node: int) -> str:
        """The node's weight and impurity."""
        return (
            f"weight {self.tree.weight[node]:.6g}, {self.criterion} {self.tree.impurity[node]:.3g}"
        )

    def box(self, node: int, is_last: bool) -> list[str]:
        """The lines of a node in a picture."""
        if not self.tree.left[node]:
            return [self.answer(node), self.summary(node)]
        return [self.answer(node) + " …" if is_last else self.test(node), self.summary(node)]

    def walk(self, max_depth: int) -> Iterator[tuple[int, int, int]]:
        """Each node down to `max_depth` with its depth and parent, left branches first."""
        waiting = [(0, 0, -1)]
        while waiting:
            node, depth, _ = found = waiting.pop()
            yield found
            if (left := int(self.tree.left[node])) and depth < max_depth:
                waiting += [(left + 1, depth + 1, node), (left, depth + 1, node)]

    def path(self, leaf: int, row: np.ndarray) -> list[str]:
        """Why `row` reaches its `leaf`."""
        line, reasons = ancestry(self.tree, leaf), []
        for node, child in pairwise(line):
            feature, test = self.tree.feature[node], self.test(node, child == self.tree.left[node])
            if np.isnan(row[feature]) and np.isfinite(self.tree.threshold[node]):
                test = f"{_one_line(self.names[feature])} is missing, and goes with {test}"
            elif self.categories[feature] is not None and row[feature] < 0:
                test = f"{_one_line(self.names[feature])} is unseen, and goes with {test}"
            reasons.append(test)
        return [*reasons, self.answer(leaf)]


def outline(wording: Wording, max_depth: int) -> str:
    """A line for each node, indented by its depth."""
    lines, left = [], wording.tree.left
    for node, depth, parent in wording.walk(max_depth):
        line = wording.test(parent, node == left[parent]) if depth else "all rows"
        if not left[node] or depth == max_depth:
            line += f": {wording.answer(node)}" + " …" * bool(left[node])
        lines.append(f"{'  ' * depth}{line} ({wording.summary(node)})")
    return "\n".join(lines)


def graphviz(wording: Wording, max_depth: int) -> str:
    """A box for each node. Graphviz reads backslashes, quotes and entities within a label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    lines = ["digraph tree {", "node [shape=box];"]
    for node, depth, parent in wording.walk(max_depth):
        label = "\\n".join(own.translate(escapes) for own in wording.box(node, depth == max_depth))
        lines.append(f'{node} [label="{label}"];')
        if depth:
            word = "yes" if node == wording.tree.left[parent] else "no"
            lines.append(f'{parent} -> {node} [label="{word}"];')
    return "\n".join([*lines, "}"])
