name: tables

# New releases of CUDA and torch come every few weeks. This proposes their rows as a pull request.
on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: tables

jobs:
  # It runs downloaded compilers, so it has no right to write.
  rewrite:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      changed: ${{ steps.compare.outputs.changed }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: scripts/nox -s tables docs
      - id: compare
        name: See whether anything changed
        run: git diff --exit-code > tables.patch || echo changed=true >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: tables
          path: tables.patch

  propose:
    needs: rewrite
    if: needs.rewrite.outputs.changed == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: tables
          path: ${{ runner.temp }}
      - name: Push the branch, and open a pull request unless one is open
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git switch --create update-tables
          git apply --include='*.toml' --include='*.md' --include='*.json' "$RUNNER_TEMP/tables.patch"
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --all --message 'Update the tables of toolkits and torch'
          gh auth setup-git
          git push --force origin update-tables
          if [ -z "$(gh pr list --head update-tables --json number --jq '.[].number')" ]; then
            body='Written by the tables session of nox. Close and reopen this to run the checks.'
            if ! gh pr create --fill --head update-tables --body "$body"; then
              echo "::error::The branch update-tables is pushed, and has no pull request. A new repository" \
                "forbids workflows to open one: allow it under Settings, Actions, General, Workflow permissions."
              exit 1
            fi
          fi
