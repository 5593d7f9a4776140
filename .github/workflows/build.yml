name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  MACOSX_DEPLOYMENT_TARGET: "14.0"

jobs:
  macos:
    name: Tests on macOS
    runs-on: macos-15
    timeout-minutes: 60
    env:
      # Metal checks each call, and names the one that is wrong.
      MTL_DEBUG_LAYER: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: brew install graphviz
      - run: pip install ".[test]"
        id: install
      - name: Report on each device
        run: python -m mpsnn doctor
      # A runner whose GPU MPS does not support fails here, rather than pass on the CPU alone.
      - name: Test both devices
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: pytest --device mps --device cpu

  wheels:
    name: Wheels on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, ubuntu-24.04]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=3,<4"
      - run: cibuildwheel --output-dir wheelhouse
        env:
          CIBW_ARCHS: native
          CIBW_BUILD: cp311-* cp312-* cp313-* cp314-*
          CIBW_SKIP: "*-musllinux_*"
          CIBW_TEST_COMMAND: python -m mpsnn doctor
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl
