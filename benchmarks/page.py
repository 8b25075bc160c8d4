"""Tables in Markdown files. Each follows a comment that names it, and can be read back."""

import re

from benchmarks.harness import OURS, Case, Result

_FIRST, _PEAK, _QUALITY = "First call, s", "Peak, GB", "Quality, same order"


def _place(name):
    return re.compile(rf"(<!-- {re.escape(name)} -->\n)((?:\n(?:\|.*\n)+)?)")


def names(text):
    """Of the tables in `text`."""
    return re.findall(r"^<!-- (.*) -->$", text, re.MULTILINE)


def read(text, name):
    """A dict of cells for each row."""
    lines = _place(name).search(text)[2].split("\n")[1:-1]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return [dict(zip(cells[0], own, strict=True)) for own in cells[2:]]


def markdown(rows):
    """The table of those. It has no empty column, and the times come first."""
    header = list(dict.fromkeys(name for row in rows for name, cell in row.items() if cell))
    header[1:] = sorted(header[1:], key=lambda name: name == _FIRST or not name.endswith(", s"))
    lines = [header, *([row.get(name, "") for name in header] for row in rows)]
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in lines)
    return "".join([head, f"|{'---|' * len(header)}\n", *body])


def write(text, name, rows):
    """`text` with these `rows` as that table."""
    return _place(name).sub(lambda found: f"{found[1]}\n{markdown(rows)}", text) if rows else text


def as_row(result):
    times = {
        f"{name}, s": f"{seconds:.3g}"
        + (f" ({result.firsts[name]:.1f})" if name in result.firsts else "")
        for name, seconds in result.seconds.items()
    }
    has_peer = any(OURS not in name for name in result.seconds)
    return {
        "Case": result.case.name,
        **times,
        "Ratio": f"{result.speedup():.2f}" if has_peer else "",
        _QUALITY: ", ".join(filter(None, result.quality.values())),
        _FIRST: f"{result.first_call:.2f}" if result.first_call else "",
        _PEAK: f"{result.peak_gb:.2f}" if result.peak_gb else "",
    }


def as_result(table, row):
    """The figures of `as_row` again."""
    figures = {
        name: float(cell.split()[0])
        for name, cell in row.items()
        if cell and name.endswith((", s", ", GB"))
    }
    cold = [figures.pop(name, None) for name in (_FIRST, _PEAK)]
    seconds = {name.removesuffix(", s"): own for name, own in figures.items()}
    return Result(Case(table, row["Case"], None), seconds, {}, *cold)


def as_targets(figures):
    """The rows of a family's summary. A bare target is a least ratio, and the others are bounds."""
    rows = []
    for (description, target), figure in figures.items():
        if figure:
            is_ratio, goal = " " not in target, float(target.rpartition(" ")[2] or 0)
            shown = f"{float(f'{figure:.3g}'):g}" + "×" * is_ratio
            missed = figure < goal if is_ratio else figure > goal
            rows.append(
                {
                    "Measure": description,
                    "Target": target + "×" * (is_ratio and bool(target)),
                    "Measured": f"**{shown}: missed**" if missed else shown,
                }
            )
    return rows
