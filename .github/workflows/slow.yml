name: slow

# The tests that take too long for every pull request.
on:
  schedule:
    - cron: "41 2 * * 6"
  workflow_dispatch:

permissions: {}

concurrency:
  group: slow

jobs:
  tests:
    name: ${{ matrix.session }}
    strategy:
      fail-fast: false
      matrix:
        session: [slow, downstream]
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Make room for the toolchains and torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/hostedtoolcache
      # The container is that of ci.yml. Slurm's test needs a host name that leads to the loopback address.
      - name: Run the session on Debian 12
        env:
          SESSION: ${{ matrix.session }}
        run: >
          docker run --rm --init --privileged --hostname localhost --volume "$PWD:/checkout:ro"
          --volume /var/lib/docker --volume /var/lib/containers
          buildpack-deps:bookworm-scm sh -c "cp -R /checkout /project && /project/.ci/run $SESSION"
