"""Side-by-side timings. Run them with ``nox -s bench``."""
