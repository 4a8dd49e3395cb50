# On a version tag: the example's wheels as release assets with an index on Pages, then wheelmatrix itself.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  example:
    # actionlint does not take the newer `$/` form.
    uses: ./.github/workflows/wheels.yml # zizmor: ignore[self-repository]
    permissions:
      contents: write # For the gh-pages branch and the release's assets.
    with:
      wheelmatrix: .
      matrix: .github/release-matrix.yaml
      require: static import
      publish: releases

  package:
    needs: example
    runs-on: ubuntu-24.04
    permissions:
      contents: write # For the release's assets.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: pipx run build
      - name: Attach the sdist and the wheel
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          test -f "dist/wheelmatrix-${GITHUB_REF_NAME#v}.tar.gz"
          gh release upload "$GITHUB_REF_NAME" dist/*
