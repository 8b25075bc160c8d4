"""What every learner shares. Nothing here imports from the rest of the package."""
