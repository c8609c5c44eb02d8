# Builds a tag's wheel and images, and keeps them as artifacts of the run. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - run: scripts/release check "$GITHUB_REF_NAME"

      - run: scripts/release package

      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: dist/noeta_sandbox-*
          if-no-files-found: error

  images:
    needs: package
    strategy:
      fail-fast: false
      matrix:
        # Each on its own processor, where the images can be tried without emulation.
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - uses: actions/download-artifact@v5
        with:
          name: package
          path: dist

      - run: scripts/release images ${{ matrix.arch }}

      - uses: actions/upload-artifact@v4
        with:
          name: images-${{ matrix.arch }}
          path: dist/*-${{ matrix.arch }}.tar
          if-no-files-found: error
