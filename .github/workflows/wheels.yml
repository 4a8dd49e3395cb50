# Builds, tests and publishes a matrix. Other repositories call it; see docs/ci.md.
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
      shards:
        description: The most build jobs.
        type: number
        default: 32
      runners:
        description: Build runners, as PLATFORM=LABEL,LABEL with spaces between.
        type: string
        default: ""
      gpu-runners:
        description: Runners for smoke tests, as LABEL,LABEL with spaces between.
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
      publish:
        description: pages, releases, pypi or testpypi. Nothing is published if it is empty.
        type: string
        default: ""
    secrets:
      pypi-token:
        description: The API token for pypi or testpypi.
      remote-cache:
        description: The URL of a compiler cache that the shards share.

permissions: {}

defaults:
  run:
    shell: bash

env:
  WHEELMATRIX_PACKAGE: ${{ inputs.wheelmatrix }}
  MATRIX: ${{ inputs.matrix }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      matrices: ${{ steps.plan.outputs.matrices }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - run: python -m pip install "$WHEELMATRIX_PACKAGE"
      - name: Plan
        id: plan
        env:
          SHARDS: ${{ inputs.shards }}
          RUNNERS: ${{ inputs.runners }}
          GPU_RUNNERS: ${{ inputs.gpu-runners }}
          PUBLISH: ${{ inputs.publish }}
        run: |
          if [[ ! $PUBLISH =~ ^(pages|releases|pypi|testpypi)?$ ]]; then
            echo "::error::publish takes pages, releases, pypi or testpypi"
            exit 2
          fi
          set -f
          flags=()
          for runner in $RUNNERS; do flags+=("--runner=$runner"); done
          for runner in $GPU_RUNNERS; do flags+=("--gpu-runner=$runner"); done
          matrices=$(wheelmatrix plan -f "$MATRIX" --format github --shards "$SHARDS" "${flags[@]}")
          echo "matrices=$matrices" >> "$GITHUB_OUTPUT"

  build:
    name: build ${{ matrix.shard }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrices).build }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # A version may come from the tags.
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - run: python -m pip install "$WHEELMATRIX_PACKAGE"
      - uses: actions/cache@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ${{ runner.temp }}/cache/objects
          key: wheelmatrix-${{ matrix.platform }}-${{ matrix.index }}-${{ github.sha }}
          restore-keys: wheelmatrix-${{ matrix.platform }}-${{ matrix.index }}-
      - name: Build
        env:
          SHARD: ${{ matrix.shard }}
          WHEELMATRIX_CACHE_DIR: ${{ runner.temp }}/cache
          WHEELMATRIX_REMOTE_CACHE: ${{ secrets.remote-cache }}
        run: |
          wheelmatrix build -f "$MATRIX" --shard "$SHARD" -o "$RUNNER_TEMP/out/shard-${SHARD%/*}"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-part-shard-${{ matrix.index }}
          path: ${{ runner.temp }}/out
          compression-level: 0
          overwrite: true

  smoke:
    name: smoke ${{ matrix.index }}
    needs: [plan, build]
    if: ${{ inputs.gpu-runners != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrices).smoke }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - run: python -m pip install "$WHEELMATRIX_PACKAGE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelmatrix-part-shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - name: Test on this runner's GPUs
        env:
          EVIDENCE: ${{ runner.temp }}/out/smoke-${{ matrix.index }}
        run: |
          wheelmatrix merge "$RUNNER_TEMP"/parts/* -o "$RUNNER_TEMP/wheelhouse"
          wheelmatrix smoke "$RUNNER_TEMP/wheelhouse" -f "$MATRIX" --level load --level gpu
          install -D -m 644 -t "$EVIDENCE" "$RUNNER_TEMP/wheelhouse/manifest.json"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelmatrix-part-smoke-${{ matrix.index }}
          path: ${{ runner.temp }}/out
          overwrite: true

  merge:
    needs: [build, smoke]
    if: ${{ !cancelled() && needs.build.result == 'success' && (needs.smoke.result == 'success' || inputs.gpu-runners == '') }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - run: python -m pip install "$WHEELMATRIX_PACKAGE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheelmatrix-part-*
          merge-multiple: true
          path: ${{ runner.temp }}/parts
      - name: Merge
        run: |
          wheelmatrix merge "$RUNNER_TEMP"/parts/* -o "$RUNNER_TEMP/wheelhouse"
          wheelmatrix table "$RUNNER_TEMP/wheelhouse" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: wheelhouse
          path: ${{ runner.temp }}/wheelhouse
          compression-level: 0
          overwrite: true
      - name: Compare with the last release
        env:
          BASELINE: ${{ inputs.baseline }}
          ACCEPT_LOSS: ${{ inputs.accept-loss }}
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
        run: |
          new=$RUNNER_TEMP/wheelhouse/manifest.json
          if [[ -z $BASELINE ]]; then
            project=$(python -c 'import json, sys; print(json.load(sys.stdin)["wheels"][0]["project"])' < "$new")
            last=releases/$project/manifest.json
            branch=$(git ls-remote origin refs/heads/gh-pages)
            if [[ -n $branch ]]; then
              git fetch --depth 1 origin refs/heads/gh-pages
            fi
            if [[ -z $branch || -z $(git ls-tree FETCH_HEAD "$last") ]]; then
              echo "::notice::There is no earlier release to compare with."
              exit 0
            fi
            BASELINE=$RUNNER_TEMP/baseline.json
            git show "FETCH_HEAD:$last" > "$BASELINE"
          fi
          set -f
          flags=()
          for loss in $ACCEPT_LOSS; do flags+=("--accept-loss=$loss"); done
          wheelmatrix diff "$BASELINE" "$new" "${flags[@]}"

  publish:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' && inputs.publish != '' }}
    runs-on: ubuntu-24.04
    concurrency: wheelmatrix-publish
    permissions:
      contents: write # For the gh-pages branch and the release's assets.
    env:
      PUBLISH: ${{ inputs.publish }}
      REQUIRE: ${{ inputs.require }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - run: python -m pip install "$WHEELMATRIX_PACKAGE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: wheelhouse
          path: ${{ runner.temp }}/wheelhouse
      - name: Publish
        env:
          TWINE_USERNAME: __token__
          TWINE_PASSWORD: ${{ secrets.pypi-token }}
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
        run: |
          wheels=$RUNNER_TEMP/wheelhouse
          site=$RUNNER_TEMP/site
          flags=()
          for level in $REQUIRE; do flags+=("--require=$level"); done
          if [[ $PUBLISH == *pypi ]]; then
            exec wheelmatrix publish "$wheels" --to "$PUBLISH" "${flags[@]}"
          fi

          origin=$(git remote get-url origin)
          branch=$(git ls-remote origin refs/heads/gh-pages)
          if [[ -n $branch ]]; then
            git clone --depth 1 --branch gh-pages "$origin" "$site"
          else
            git init --initial-branch gh-pages "$site"
          fi
          if [[ $PUBLISH == releases ]]; then
            flags+=("--base-url=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME")
          fi
          wheelmatrix publish "$wheels" --to "$site" "${flags[@]}"

          # The assets go up before the index that links to them. One that is there is never replaced.
          if [[ $PUBLISH == releases ]]; then
            if ! assets=$(gh release view "$GITHUB_REF_NAME" --json assets --jq '.assets[].name'); then
              gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
            fi
            for wheel in "$wheels"/*.whl; do
              if grep -qxF "${wheel##*/}" <<< "$assets"; then
                gh release download "$GITHUB_REF_NAME" --pattern "${wheel##*/}" --output - | cmp - "$wheel"
              else
                gh release upload "$GITHUB_REF_NAME" "$wheel"
              fi
            done
          fi
          cd "$site"
          touch .nojekyll
          git add --all
          git diff --cached --quiet || git -c user.name="github-actions[bot]" \
            -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
            commit --quiet --message "Publish $GITHUB_REF_NAME"
          git push "$origin" gh-pages
