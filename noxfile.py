"""``nox`` runs the checks. ``nox -s bench -- magic fit`` runs the benchmarks that match."""

from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests", "docs", "package"]


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, and the examples in docstrings and docs."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "pytest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff, on all code."""
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """The type checker, on the source."""
    session.install("-e", ".[plot,progress]", "mypy", "types-tqdm")
    session.run("mypy")


@nox.session
def docs(session: nox.Session) -> None:
    """The manual, in docs/_build."""
    session.install("-e", ".[docs]")
    session.run("sphinx-build", "-W", "-q", "docs", "docs/_build")


@nox.session
def package(session: nox.Session) -> None:
    """Install the last commit from its git URL, as a wheel, and fit outside the checkout."""
    session.install(f"git+{Path.cwd().as_uri()}")
    session.chdir(session.create_tmp())
    fit = "import jaxlearn as jl; assert jl.SVC().fit([[0], [1]], [0, 1]).predict([[2]]) == 1"
    session.run("python", "-c", fit)


@nox.session
def bench(session: nox.Session) -> None:
    """The benchmarks. Two OpenBLAS variables are unset, because they slow the peers."""
    session.install("-e", ".[bench]")
    unset = {"OPENBLAS_CORETYPE": None, "OPENBLAS_L2_SIZE": None}
    session.run("python", "-m", "benchmarks", *session.posargs, env=unset)
