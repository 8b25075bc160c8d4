name: checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      accelerator:
        description: Also test on a self-hosted runner with this label
        type: choice
        options: [none, gpu, tpu]

permissions:
  contents: read

jobs:
  static:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pipx run nox -s lint types docs package

  cpu:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        version: [oldest, newest]
        floats: [float32, float64]
        exclude:
          - python: "3.11"  # The oldest JAX is also the newest that it runs.
            version: newest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pipx run nox -s "matrix-${{ matrix.python }}(${{ matrix.version }}, ${{ matrix.floats }})"

  accelerator:
    if: inputs.accelerator == 'gpu' || inputs.accelerator == 'tpu'
    runs-on: [self-hosted, "${{ inputs.accelerator }}"]
    steps:
      - uses: actions/checkout@v4
      - run: pipx run nox -s ${{ inputs.accelerator }}
