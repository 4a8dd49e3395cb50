name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # Debian 12 has the hipcc that the tests expect. The container is privileged, as it runs docker and podman.
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Make room for the toolchains and torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/hostedtoolcache
      - name: Run .ci/run on Debian 12
        run: >
          docker run --rm --init --privileged --volume "$PWD:/checkout:ro"
          --volume /var/lib/docker --volume /var/lib/containers
          buildpack-deps:bookworm-scm sh -c 'cp -R /checkout /project && /project/.ci/run'

  # The newcomer's first command, on a machine with no preparation.
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: scripts/nox -s build
