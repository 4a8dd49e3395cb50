# Builds, tests and publishes a matrix. Other repositories call it; see docs/ci.md.
# A step that several jobs have is written once with an anchor (&name), and used again by its alias (*name).
name: wheels

on:
  workflow_call:
    inputs:
      wheelmatrix:
        description: Where pip finds wheelmatrix, such as a git URL with a tag.
        type: string
        required: true
      matrix:
        description: The matrix file.
        type: string
        default: matrix.yaml
      ref:
        description: The branch, tag or commit to build, in place of the one that started the run.
        type: string
        default: ""
      only:
        description: Globs of the cells, labels or jobs to build, with spaces between.
        type: string
        default: ""
      index:
        description: The URL at which the index is served, or s3://BUCKET/PREFIX, to compare with and to follow.
        type: string
        default: ""
      follow:
        description: Build only what the last release in `index` lacks, from that release's own commit.
        type: boolean
        default: false
      lfs:
        description: Fetch the repository's Git LFS files, if it has any.
        type: boolean
        default: true
      artifact:
        description: The name of the artifact with the wheels. Each call in one run needs its own.
        type: string
        default: wheelhouse
      setup:
        description: A script in the repository, or shell commands, to run before wheelmatrix is installed.
        type: string
        default: ""
      shards:
        description: How many build runners to use. With 0, each job gets one, up to 32.
        type: number
        default: 0
      time-limit:
        description: The minutes from a job's start after which its build stops and saves its work.
        type: number
        default: 330
      runners:
        description: Build runners, as PLATFORM=LABEL,LABEL with spaces between.
        type: string
        default: ""
      gpu-runners:
        description: Runners for smoke tests, as LABEL,LABEL with spaces between.
        type: string
        default: ""
      extra-wheels:
        description: The name or glob of this run's artifacts with wheels that were built elsewhere, for any OS.
        type: string
        default: ""
      baseline:
        description: A manifest in the repository to compare with, in place of the index's last release.
        type: string
        default: ""
      accept-loss:
        description: Losses that are intended, such as sm_50, with spaces between.
        type: string
        default: ""
      require:
        description: Levels that every wheel must have passed to be published, with spaces between.
        type: string
        default: ""
      allow-untested:
        description: Publish wheels whose import or smoke.run could not run.
        type: boolean
        default: false
      publish:
        description: >-
          One of pages, releases and s3://BUCKET/PREFIX; one of pypi and testpypi; or one of each, with a
          space between. Nothing is published if it is empty.
        type: string
        default: ""
      index-only:
        description: Globs of the only wheels that go to the static index, with spaces between.
        type: string
        default: ""
      pypi-only:
        description: Globs of the only wheels that go to pypi or testpypi, with spaces between.
        type: string
        default: ""
      rolling-release:
        description: For `publish` to releases, the tag of one pre-release that takes the wheels of every run.
        type: string
        default: ""
      keep-nightlies:
        description: After publishing, delete all but this many development releases. With 0, all stay.
        type: number
        default: 0
      aws-role:
        description: The ARN of a role to assume for S3, in place of keys. It needs `id-token` set to write.
        type: string
        default: ""
      aws-region:
        description: The region of the bucket, for `aws-role`.
        type: string
        default: us-east-1
      selector:
        description: The URL at which the index is served, to publish a selector sdist that points there.
        type: string
        default: ""
    secrets:
      build-env:
        description: Lines of NAME=VALUE, which become variables of setup, the install, the builds and the tests.
      checkout-token:
        description: A token that reads the repository and its private submodules.
      publish-env:
        description: Lines of NAME=VALUE for S3, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
      pypi-token:
        description: The API token for pypi or testpypi.
      remote-cache:
        description: The URL of a compiler cache that the shards share.

defaults:
  run:
    shell: bash

env:
  WHEELMATRIX_PACKAGE: ${{ inputs.wheelmatrix }}
  MATRIX: ${{ inputs.matrix }}
  ONLY: ${{ inputs.only }}
  INDEX: ${{ inputs.index }}
  FOLLOW: ${{ inputs.follow }}
  PUBLISH: ${{ inputs.publish }}
  ROLLING_RELEASE: ${{ inputs.rolling-release }}
  KEEP_NIGHTLIES: ${{ inputs.keep-nightlies }}
  ROLE: ${{ inputs.aws-role }}
  REQUIRE: ${{ inputs.require }}
  ARTIFACT: ${{ inputs.artifact }}
  TIME_LIMIT: ${{ inputs.time-limit }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - name: Check the inputs
        env:
          GPU_RUNNERS: ${{ inputs.gpu-runners }}
        run: |
          refuse() {
            echo "::error::$1"
            exit 2
          }
          index='(pages|releases|s3://[^ ]+)'
          upload='(pypi|testpypi)'
          if [[ ! $PUBLISH =~ ^($index|$upload|$index\ $upload|$upload\ $index)?$ ]]; then
            refuse "publish takes pages, releases or s3://BUCKET/PREFIX; pypi or testpypi; or one of each"
          fi
          [[ $ARTIFACT =~ ^[A-Za-z0-9_-]+$ ]] || refuse "artifact takes letters, digits, - and _"
          [[ $TIME_LIMIT =~ ^[1-9][0-9]*$ ]] || refuse "time-limit takes a whole number of minutes"
          [[ $KEEP_NIGHTLIES =~ ^(0|[1-9][0-9]*)$ ]] || refuse "keep-nightlies takes a whole number"
          [[ $INDEX =~ ^((https?|s3)://[^[:space:]]+)?$ ]] || refuse "index takes a URL, or s3://BUCKET/PREFIX"
          [[ $FOLLOW != true || -n $INDEX ]] || refuse "follow needs index, the URL at which the index is served"
          [[ -z $ROLLING_RELEASE || -z $PUBLISH || $PUBLISH == *releases* ]] || refuse "rolling-release needs publish: releases"
          [[ -z $ROLE || -z $PUBLISH || $PUBLISH == *s3://* ]] || refuse "aws-role needs publish: s3://BUCKET/PREFIX"
          if [[ $REQUIRE =~ load|gpu && -n $PUBLISH && -z $GPU_RUNNERS ]]; then
            refuse "require names a level that needs a GPU; name a runner in gpu-runners"
          fi
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ inputs.ref }}
          token: ${{ secrets.checkout-token || github.token }}
          lfs: ${{ inputs.lfs }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - &python
        id: python
        uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        continue-on-error: true # It has builds for Ubuntu only.
        with:
          python-version: "3.12"
      - &build-secrets
        name: Pass on the build's secrets
        env:
          SECRETS: ${{ secrets.build-env }}
        run: &export-secrets |
          names=${WHEELMATRIX_SECRETS-}
          earlier=" $names "
          while IFS= read -r line; do
            line=${line%$'\r'}
            if [[ -z $line || $line == \#* ]]; then continue; fi
            if [[ ! $line =~ ^[A-Za-z_][A-Za-z0-9_]*= ]]; then
              echo "::error::each line of build-env and publish-env must be NAME=VALUE"
              exit 2
            fi
            name=${line%%=*}
            value=${line#*=}
            # GitHub hides the whole line by itself, and not the value in it. It decodes % in a command.
            echo "::add-mask::${value//%/%25}"
            echo "$line" >> "$GITHUB_ENV"
            names+=" $name"
            earlier=${earlier// $name / }
          done <<< "$SECRETS"
          echo "WHEELMATRIX_SECRETS=$names" >> "$GITHUB_ENV"
          # Once publish-env is passed on, these are the names that only build-env has. They are emptied, so
          # that a later step can tell them from its own variables of the same name, such as GH_TOKEN.
          for name in $earlier; do echo "$name=" >> "$GITHUB_ENV"; done
          echo "BUILD_ONLY=$earlier" >> "$GITHUB_ENV"
      - &setup
        name: Set up
        if: ${{ inputs.setup != '' }}
        env:
          SETUP: ${{ inputs.setup }}
        run: |
          if [[ -f $SETUP && ! -x $SETUP ]]; then
            bash -eo pipefail "$SETUP"
          elif [[ -f $SETUP ]]; then
            "$(realpath "$SETUP")"
          else
            bash -eo pipefail -c "$SETUP"
          fi
      - &install
        name: Install wheelmatrix
        env:
          SETUP_PYTHON: ${{ steps.python.outcome }}
        run: |
          if [[ $SETUP_PYTHON == failure ]]; then
            # uv installs into any Python 3, and has a newer one for any Linux.
            python3 -m venv "$RUNNER_TEMP/uv"
            "$RUNNER_TEMP/uv/bin/python" -m pip install --upgrade pip
            "$RUNNER_TEMP/uv/bin/python" -m pip install uv
            "$RUNNER_TEMP/uv/bin/uv" venv --no-project --seed --python ">=3.11" "$RUNNER_TEMP/python"
            PATH=$RUNNER_TEMP/python/bin:$PATH
            echo "$RUNNER_TEMP/python/bin" >> "$GITHUB_PATH"
          fi
          python -m pip install "$WHEELMATRIX_PACKAGE"
          if [[ $INDEX == s3://* ]]; then python -m pip install boto3; fi
      - name: Plan
        id: plan
        env:
          SHARDS: ${{ inputs.shards }}
          RUNNERS: ${{ inputs.runners }}
          GPU_RUNNERS: ${{ inputs.gpu-runners }}
          INPUTS: ${{ toJSON(inputs) }}
        run: |
          set -f
          choice=()
          for glob in $ONLY; do choice+=("--only=$glob"); done
          if [[ $FOLLOW == true ]]; then choice+=("--missing-from=$INDEX" --release=latest); fi

          # A new torch or a new day may come while the run lasts, and every job must plan the same wheels.
          date=$(date --utc +%Y%m%d)
          export WHEELMATRIX_DATE=${WHEELMATRIX_DATE:-$date}
          update=()
          if [[ $FOLLOW == true || ${GITHUB_EVENT_NAME-} == schedule ]]; then update=(--update); fi
          lock=$(wheelmatrix lock -f "$MATRIX" --ranges "${update[@]}" --json | jq -r 'select(.ranges != {}) | "yes"')
          if [[ -n $lock ]]; then
            if [[ -d $MATRIX ]]; then lock=$MATRIX/matrix.lock; else lock=${MATRIX%.*}.lock; fi
            install -D -m 644 "$lock" "$RUNNER_TEMP/lock/pinned"
          fi

          flags=("${choice[@]}")
          if [[ $SHARDS != 0 ]]; then flags+=("--shards=$SHARDS"); fi
          for runner in $RUNNERS; do flags+=("--runner=$runner"); done
          for runner in $GPU_RUNNERS; do flags+=("--gpu-runner=$runner"); done
          matrices=$(wheelmatrix plan -f "$MATRIX" --format github "${flags[@]}")
          precompile=$(python -c 'import json, sys; print("precompile" in json.load(sys.stdin))' <<< "$matrices")
          has_work=$(jq '.build.include != []' <<< "$matrices")
          if [[ $has_work == false ]]; then echo "The index lacks nothing." >> "$GITHUB_STEP_SUMMARY"; fi
          if [[ $REQUIRE =~ cpu ]]; then
            needy=$(wheelmatrix plan -f "$MATRIX" --json 2> /dev/null | jq -r '[.cells[]
              | select(.runtime == "system" and .toolkit != "cpu" and .torch == "") | .toolkit] | unique | join(", ")')
            if [[ -n $needy ]]; then
              echo "::warning::require names cpu, and the merge job's runner has no $needy to import the wheels with; install it in setup"
            fi
          fi
          lfs_files=$(git ls-files --recurse-submodules ':(attr:filter=lfs)')
          call=$(sha256sum <<< "$INPUTS" | cut -c 1-12)
          echo "call=$call" >> "$GITHUB_OUTPUT"
          mkdir "$RUNNER_TEMP/plan"
          {
            # A branch may move on while the run lasts, and every job must build the same source.
            echo "commit=$(git rev-parse HEAD)"
            echo "matrices=$matrices"
            echo "precompile=$precompile"
            echo "has-work=$has_work"
            echo "choice=${choice[*]}"
            echo "date=$WHEELMATRIX_DATE"
            echo "lock=$lock"
            echo "has-lfs=${lfs_files:+true}"
            echo "job-minutes=$((TIME_LIMIT + 60))"
          } > "$RUNNER_TEMP/plan/$call"
      # Every call in a run shares its artifacts, so each name ends in the call's `artifact`.
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-plan-${{ steps.plan.outputs.call }}.${{ inputs.artifact }}
          path: ${{ runner.temp }}/plan
          overwrite: true
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-lock.${{ inputs.artifact }}
          path: ${{ runner.temp }}/lock
          if-no-files-found: ignore
          overwrite: true

  # GitHub drops a job's output that contains a secret, even one such as "1". This job is given none.
  schedule:
    needs: plan
    runs-on: ubuntu-24.04
    permissions: {}
    outputs:
      commit: ${{ steps.plan.outputs.commit }}
      matrices: ${{ steps.plan.outputs.matrices }}
      precompile: ${{ steps.plan.outputs.precompile }}
      has-work: ${{ steps.plan.outputs.has-work }}
      choice: ${{ steps.plan.outputs.choice }}
      date: ${{ steps.plan.outputs.date }}
      lock: ${{ steps.plan.outputs.lock }}
      has-lfs: ${{ steps.plan.outputs.has-lfs }}
      job-minutes: ${{ steps.plan.outputs.job-minutes }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelmatrix-plan-*.${{ inputs.artifact }}
          merge-multiple: true
          path: ${{ runner.temp }}/plans
      - name: Pass on the plan
        id: plan
        run: |
          plans=("$RUNNER_TEMP"/plans/*)
          if ((${#plans[@]} > 1)); then
            echo "::error::two calls in this run write the artifact $ARTIFACT; give each its own in the input artifact"
            exit 2
          fi
          cat "${plans[0]}" >> "$GITHUB_OUTPUT"

  precompile:
    name: precompile ${{ matrix.share }} of ${{ matrix.shard }}
    needs: schedule
    if: ${{ needs.schedule.outputs.precompile == 'True' }}
    continue-on-error: true # The build compiles whatever a share lacks.
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.schedule.outputs.matrices).precompile }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ fromJSON(needs.schedule.outputs.job-minutes) }}
    permissions:
      contents: read
    env:
      CACHE_NAME: wheelmatrix-${{ inputs.artifact }}.${{ matrix.platform }}-${{ matrix.index }}.${{ matrix.part }}
    steps:
      - &deadline
        name: Set the build's deadline
        run: |
          # A step's own timeout-minutes ends at 360, also on runners that allow more.
          minutes=$TIME_LIMIT
          # GitHub cancels a job on its own runners at 360, and saving the objects takes some.
          if [[ ${RUNNER_ENVIRONMENT-} == github-hosted ]] && ((minutes > 345)); then minutes=345; fi
          echo "BUILD_DEADLINE=$(($(date +%s) + minutes * 60))" >> "$GITHUB_ENV"
      - &free-disk
        name: Free disk space
        run: |
          # GitHub promises 14 GB, and a toolkit with torch takes half of that.
          if [[ ${RUNNER_ENVIRONMENT-} == github-hosted ]]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
          fi
      - &checkout
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ needs.schedule.outputs.commit }}
          token: ${{ secrets.checkout-token || github.token }}
          # Asking for LFS fails on a runner that lacks git-lfs.
          lfs: ${{ inputs.lfs && needs.schedule.outputs.has-lfs == 'true' }}
          fetch-depth: 0 # A version may come from the tags.
          submodules: recursive
          persist-credentials: false
      - *python
      - *build-secrets
      - *setup
      - *install
      - &fetch-lock
        if: ${{ needs.schedule.outputs.lock != '' }}
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: wheelmatrix-lock.${{ inputs.artifact }}
          path: ${{ runner.temp }}/lock
      - &use-lock
        if: ${{ needs.schedule.outputs.lock != '' }}
        name: Take the plan's releases of torch
        env:
          LOCK: ${{ needs.schedule.outputs.lock }}
        run: cp "$RUNNER_TEMP/lock/pinned" "$LOCK"
      - &restore-objects
        uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ${{ runner.temp }}/cache/objects
          key: ${{ env.CACHE_NAME }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: |
            ${{ env.CACHE_NAME }}-${{ github.run_id }}-
            ${{ env.CACHE_NAME }}-
      - name: Precompile
        env:
          SHARD: ${{ matrix.shard }}
          SHARE: ${{ matrix.share }}
          CHOICE: ${{ needs.schedule.outputs.choice }}
          WHEELMATRIX_DATE: ${{ needs.schedule.outputs.date }}
          WHEELMATRIX_CACHE_DIR: ${{ runner.temp }}/cache
          WHEELMATRIX_REMOTE_CACHE: ${{ secrets.remote-cache }}
        run: |
          read -ra flags <<< "$CHOICE"
          left=$((BUILD_DEADLINE - $(date +%s)))
          exec timeout --verbose --foreground --signal=INT --kill-after=60 "$((left > 0 ? left : 1))" \
            wheelmatrix build -f "$MATRIX" --shard "$SHARD" --precompile "$SHARE" -o "$RUNNER_TEMP/out/share-${SHARE%/*}" "${flags[@]}"
      # Also after a failure or the time limit, so that the next attempt goes on from here.
      - &save-objects
        if: ${{ !cancelled() }}
        uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ${{ runner.temp }}/cache/objects
          key: ${{ env.CACHE_NAME }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-share-${{ matrix.index }}-${{ matrix.part }}.${{ inputs.artifact }}
          path: ${{ runner.temp }}/out
          include-hidden-files: true
          retention-days: 7
          overwrite: true

  build:
    name: build ${{ matrix.shard }}
    needs: [schedule, precompile]
    if: ${{ !cancelled() && needs.schedule.result == 'success' && needs.schedule.outputs.has-work == 'true' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.schedule.outputs.matrices).build }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ fromJSON(needs.schedule.outputs.job-minutes) }}
    permissions:
      contents: read
    env:
      CACHE_NAME: wheelmatrix-${{ inputs.artifact }}.${{ matrix.platform }}-${{ matrix.index }}
    steps:
      - *deadline
      - *free-disk
      - *checkout
      - *python
      - *build-secrets
      - *setup
      - *install
      - *fetch-lock
      - *use-lock
      - *restore-objects
      - if: ${{ needs.schedule.outputs.precompile == 'True' }}
        continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelmatrix-share-${{ matrix.index }}-*.${{ inputs.artifact }}
          merge-multiple: true
          path: ${{ runner.temp }}/shares
      - name: Build
        env:
          SHARD: ${{ matrix.shard }}
          CHOICE: ${{ needs.schedule.outputs.choice }}
          WHEELMATRIX_DATE: ${{ needs.schedule.outputs.date }}
          WHEELMATRIX_CACHE_DIR: ${{ runner.temp }}/cache
          WHEELMATRIX_REMOTE_CACHE: ${{ secrets.remote-cache }}
        run: |
          shopt -s nullglob
          read -ra flags <<< "$CHOICE"
          for share in "$RUNNER_TEMP"/shares/*; do flags+=("--precompiled=$share"); done
          left=$((BUILD_DEADLINE - $(date +%s)))
          exec timeout --verbose --foreground --signal=INT --kill-after=60 "$((left > 0 ? left : 1))" \
            wheelmatrix build -f "$MATRIX" --shard "$SHARD" -o "$RUNNER_TEMP/out/shard-${SHARD%/*}" "${flags[@]}"
      - *save-objects
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-part-shard-${{ matrix.index }}.${{ inputs.artifact }}
          path: ${{ runner.temp }}/out
          compression-level: 0
          overwrite: true

  smoke:
    name: smoke ${{ matrix.index }}
    needs: [schedule, build]
    if: ${{ !cancelled() && needs.build.result == 'success' && inputs.gpu-runners != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.schedule.outputs.matrices).smoke }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - *checkout
      - *python
      - *build-secrets
      - *setup
      - *install
      - *fetch-lock
      - *use-lock
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelmatrix-part-shard-*.${{ inputs.artifact }}
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - name: Test on this runner's GPUs
        env:
          EVIDENCE: ${{ runner.temp }}/out/smoke-${{ matrix.index }}
        run: |
          wheelmatrix merge "$RUNNER_TEMP"/parts/* -o "$RUNNER_TEMP/wheelhouse" ${ONLY:+--allow-pending}
          wheelmatrix smoke "$RUNNER_TEMP/wheelhouse" -f "$MATRIX" --level import --level run --level load --level gpu
          install -D -m 644 -t "$EVIDENCE" "$RUNNER_TEMP/wheelhouse/manifest.json"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-part-smoke-${{ matrix.index }}.${{ inputs.artifact }}
          path: ${{ runner.temp }}/out
          overwrite: true

  merge:
    needs: [schedule, build, smoke]
    if: ${{ !cancelled() && needs.build.result == 'success' && (needs.smoke.result == 'success' || inputs.gpu-runners == '') }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - *checkout
      - *python
      - *build-secrets
      - *setup
      - *install
      - *fetch-lock
      - *use-lock
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelmatrix-part-*.${{ inputs.artifact }}
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - if: ${{ inputs.extra-wheels != '' }}
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.extra-wheels }}
          path: ${{ runner.temp }}/extra-wheels
      - name: Merge
        env:
          EXTRA_WHEELS: ${{ inputs.extra-wheels }}
        run: |
          wheelmatrix merge "$RUNNER_TEMP"/parts/* -o "$RUNNER_TEMP/wheelhouse" ${ONLY:+--allow-pending}
          if [[ -n $EXTRA_WHEELS ]]; then
            mkdir -p "$RUNNER_TEMP/extra-wheels"
            wheelmatrix add "$RUNNER_TEMP/extra-wheels" -o "$RUNNER_TEMP/wheelhouse"
            # `publish` wants each wheel imported, unless it is for another system.
            mapfile -t added < <(find "$RUNNER_TEMP/extra-wheels" -name '*.whl' -printf '--only=%f\n')
            wheelmatrix smoke "$RUNNER_TEMP/wheelhouse" -f "$MATRIX" --level import --level run "${added[@]}"
          fi
      # It runs here since only x86_64 emulates the CPUs of both platforms.
      - name: Test on old CPUs
        if: ${{ contains(inputs.require, 'cpu') }}
        run: |
          if ! command -v qemu-x86_64; then
            sudo apt-get update
            sudo apt-get install --yes --no-install-recommends qemu-user
          fi
          wheelmatrix smoke "$RUNNER_TEMP/wheelhouse" -f "$MATRIX" --level cpu
      - name: Summarize
        run: wheelmatrix table "$RUNNER_TEMP/wheelhouse" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ inputs.artifact }}
          path: ${{ runner.temp }}/wheelhouse
          compression-level: 0
          overwrite: true
      - &install-boto3
        if: ${{ contains(inputs.publish, 's3://') }}
        run: python -m pip install boto3
      - &publish-secrets
        name: Pass on the secrets for S3
        env:
          SECRETS: ${{ secrets.publish-env }}
        run: *export-secrets
      - name: Compare with the last release
        env:
          BASELINE: ${{ inputs.baseline }}
          ACCEPT_LOSS: ${{ inputs.accept-loss }}
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_GLOBAL: /dev/null # `setup` may have put another login there.
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
        run: |
          for name in $BUILD_ONLY; do [[ -n ${!name-} ]] || unset "$name"; done
          new=$RUNNER_TEMP/wheelhouse/manifest.json
          index=$RUNNER_TEMP/last
          mkdir "$index"
          if [[ -n $INDEX ]]; then
            index=$INDEX
          elif [[ -n $ROLE && -z $BASELINE ]]; then
            echo "::notice::Only the job that publishes may assume aws-role. Set index to compare here too."
            exit
          elif [[ $PUBLISH =~ s3://[^\ ]+ ]]; then
            index=${BASH_REMATCH[0]}
          elif [[ -z $BASELINE ]]; then
            branch=$(git ls-remote origin refs/heads/gh-pages)
            if [[ -n $branch ]]; then
              git fetch --depth 1 origin refs/heads/gh-pages
              if [[ -n $(git ls-tree FETCH_HEAD releases) ]]; then
                git archive FETCH_HEAD catalog.json releases | tar -x -C "$index"
              fi
            fi
          fi

          set -f
          flags=(--format=markdown)
          for loss in $ACCEPT_LOSS; do flags+=("--accept-loss=$loss"); done
          if [[ -n $BASELINE ]]; then flags+=("$BASELINE"); else flags+=(--index "$index"); fi
          status=0
          wheelmatrix diff "${flags[@]}" "$new" | tee -a "$GITHUB_STEP_SUMMARY" || status=$?
          # Neither a nightly nor more wheels for a release take that release's place. `publish` judges those.
          is_apart=$(jq 'all(.wheels[]; .version | contains(".dev"))' "$new")
          if [[ $FOLLOW == true ]]; then is_apart=true; fi
          if [[ $status == 1 && $is_apart == true && -z $BASELINE && $PUBLISH =~ pages|releases|s3:// ]]; then status=0; fi
          exit "$status"

  # It has whatever permissions its caller grants. Asking for one that a caller lacks would stop the whole run.
  publish: # zizmor: ignore[excessive-permissions]
    needs: [schedule, merge]
    if: ${{ !cancelled() && needs.merge.result == 'success' && inputs.publish != '' }}
    runs-on: ubuntu-24.04
    concurrency: wheelmatrix-publish
    env:
      REF: ${{ inputs.ref }}
      ACCEPT_LOSS: ${{ inputs.accept-loss }}
      ALLOW_UNTESTED: ${{ inputs.allow-untested }}
      SELECTOR: ${{ inputs.selector }}
      INDEX_ONLY: ${{ inputs.index-only }}
      PYPI_ONLY: ${{ inputs.pypi-only }}
      ROLE_REGION: ${{ inputs.aws-region }}
    steps:
      - *checkout
      - *python
      - *build-secrets
      - *setup
      - *install
      - *install-boto3
      - *publish-secrets
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.artifact }}
          path: ${{ runner.temp }}/wheelhouse
      - name: Publish
        env:
          TWINE_USERNAME: __token__
          TWINE_PASSWORD: ${{ secrets.pypi-token }}
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_GLOBAL: /dev/null # `setup` may have put another login there.
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
        run: |
          # A build's AWS_ENDPOINT_URL, say, must not decide where the release goes.
          for name in $BUILD_ONLY; do [[ -n ${!name-} ]] || unset "$name"; done
          wheels=$RUNNER_TEMP/wheelhouse
          site=$RUNNER_TEMP/site
          tag=${REF:-$GITHUB_REF_NAME}
          tag=${tag#refs/tags/}
          if [[ -n $ROLLING_RELEASE ]]; then
            tag=$ROLLING_RELEASE
          elif [[ $FOLLOW == true ]]; then
            # The wheels join the release that they complete, whichever branch the run started from.
            version=$(jq -r '.wheels[0].version | split("+")[0]' "$wheels/manifest.json")
            commit=$(jq -r '.wheels[0].provenance.commit' "$wheels/manifest.json")
            tag=$(git tag --list "v$version" "$version" | tail -n 1)
            tag=${tag:-$(git tag --points-at "$commit" --list "*$version" | tail -n 1)}
            tag=${tag:-v$version}
          fi
          origin=$(git remote get-url origin)
          flags=()
          for level in $REQUIRE; do flags+=("--require=$level"); done
          read -ra losses -d '' <<< "$ACCEPT_LOSS" || true
          for loss in "${losses[@]}"; do flags+=("--accept-loss=$loss"); done
          # A cell that failed has stopped the run by now, so this excuses only those that `only` left out.
          if [[ -n $ONLY ]]; then flags+=(--allow-partial); fi
          if [[ $ALLOW_UNTESTED == true ]]; then flags+=(--allow-untested); fi
          if [[ -n $SELECTOR ]]; then flags+=("--selector=$SELECTOR"); fi

          # The tests ran at this commit. `setup` may differ by job, and make the checkout's copy look changed.
          publish() (cd "$RUNNER_TEMP" && wheelmatrix publish "$wheels" "${flags[@]}" "$@")

          read -ra globs -d '' <<< "$INDEX_ONLY" || true
          for_index=("${globs[@]/#/--only=}")
          read -ra globs -d '' <<< "$PYPI_ONLY" || true
          for_pypi=("${globs[@]/#/--only=}")

          prune() {
            if ((KEEP_NIGHTLIES)); then wheelmatrix prune --from "$1" --keep "$KEEP_NIGHTLIES" "${@:2}"; fi
          }

          # GitHub's token lasts only minutes, so each command gets a new one. boto3 trades it for the role.
          assume_role() {
            if [[ -z $ROLE ]]; then return; fi
            if [[ -z ${ACTIONS_ID_TOKEN_REQUEST_URL-} ]]; then
              echo "::error::aws-role needs the permission 'id-token: write' in the job that calls this workflow"
              exit 2
            fi
            unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_PROFILE
            export AWS_ROLE_ARN=$ROLE AWS_DEFAULT_REGION=$ROLE_REGION AWS_WEB_IDENTITY_TOKEN_FILE=$RUNNER_TEMP/id-token
            install -m 600 /dev/null "$AWS_WEB_IDENTITY_TOKEN_FILE"
            curl --fail --silent --show-error --retry 3 --header @- "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=sts.amazonaws.com" \
              <<< "Authorization: bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" | jq -j .value > "$AWS_WEB_IDENTITY_TOKEN_FILE"
          }

          add_to_site() {
            branch=$(git ls-remote origin refs/heads/gh-pages)
            if [[ -n $branch ]]; then
              git clone --depth 1 --branch gh-pages "$origin" "$site"
            else
              git init --initial-branch gh-pages "$site"
            fi
            if [[ -n $ROLLING_RELEASE ]]; then delete_pruned_assets; fi
            publish --to "$site" "${for_index[@]}" "$@" --json > "$RUNNER_TEMP/published.json"
            jq -r '(.wheels + .sdists)[] | "\(.status) \(.file)"' "$RUNNER_TEMP/published.json"
            prune "$site" --json | jq -r '.elsewhere[]' >> "$site/.pruned-assets"
            [[ -s $site/.pruned-assets ]] || rm "$site/.pruned-assets"

            megabytes=$(du -sm --exclude .git "$site" | cut -f 1)
            too_large=$(find "$site" -name .git -prune -o -size +100M -print)
            if ((megabytes > 1000)) || [[ -n $too_large ]]; then
              echo "::error::GitHub Pages takes 1 GB in all, and 100 MiB a file. Publish to releases or to S3."
              exit 1
            fi
          }

          # A release may be immutable once it is published, so it stays a draft until it has its assets.
          upload_assets() {
            if ! assets=$(gh release view "$tag" --json assets --jq '.assets[].name'); then
              if [[ -n $ROLLING_RELEASE ]]; then
                gh release create "$tag" --draft --prerelease --target "$(git rev-parse HEAD)" --notes "Development builds."
              else
                gh release create "$tag" --draft --verify-tag --generate-notes
              fi
            fi
            shopt -s nullglob
            for file in "$wheels"/*.whl "$wheels"/*.tar.gz; do
              if ! grep -qF "\"${file##*/}\"" "$RUNNER_TEMP/published.json"; then continue; fi
              if grep -qxF "${file##*/}" <<< "$assets"; then
                # An asset that is there is never replaced.
                gh release download "$tag" --pattern "${file##*/}" --output - | cmp - "$file"
              else
                gh release upload "$tag" "$file"
              fi
            done
            gh release edit "$tag" --draft=false
          }

          # Pages serves the old site for some minutes. So a pruned asset is noted there, and goes a run later.
          delete_pruned_assets() {
            touch "$site/.pruned-assets"
            mapfile -t urls < "$site/.pruned-assets"
            : > "$site/.pruned-assets"
            assets=$(gh release view "$tag" --json assets --jq '.assets[].name') || assets=
            for url in "${urls[@]}"; do
              asset=${url#"$downloads/$tag/"}
              asset=$(printf %b "${asset//%/\\x}")
              if [[ $url != "$downloads/$tag/"* ]]; then
                echo "$url" >> "$site/.pruned-assets"
              elif grep -qxF "$asset" <<< "$assets" && ! grep -qF "\"$url\"" "$site/catalog.json"; then
                gh release delete-asset "$tag" "$asset" --yes
              fi
            done
          }

          push_site() {
            touch "$site/.nojekyll"
            git -C "$site" add --all
            git -C "$site" diff --cached --quiet || git -C "$site" -c user.name="github-actions[bot]" \
              -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
              commit --quiet --message "Publish $tag"
            git -C "$site" push "$origin" gh-pages
            # A push with this job's token is documented not to start a build of the site.
            gh api --method POST "repos/$GITHUB_REPOSITORY/pages/builds" ||
              echo "::warning::Pages may not update. Set its source to gh-pages, and grant 'pages: write'."
          }

          # Each step links only to what is there already: assets, then the index, then a selector on PyPI.
          if [[ $PUBLISH =~ s3://[^\ ]+ ]]; then
            bucket=${BASH_REMATCH[0]}
            assume_role
            publish --to "$bucket" "${for_index[@]}"
            assume_role
            prune "$bucket"
          elif [[ $PUBLISH == *releases* ]]; then
            downloads=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download
            add_to_site "--base-url=$downloads/$tag"
            upload_assets
            push_site
          elif [[ $PUBLISH == *pages* ]]; then
            add_to_site
            push_site
          fi
          if [[ " $PUBLISH " =~ \ (pypi|testpypi)\  ]]; then
            repository=${BASH_REMATCH[1]}
            # The selector takes its links from the index, and Pages needs some minutes to serve that.
            for _ in {1..20}; do
              if [[ -z $SELECTOR ]] || publish --to "$repository" "${for_pypi[@]}" --dry-run; then break; fi
              sleep 30
            done
            publish --to "$repository" "${for_pypi[@]}"
          fi
