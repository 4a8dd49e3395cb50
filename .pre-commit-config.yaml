# The hooks run sessions of nox, so they use the same tools and versions as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, import-linter and shellcheck
        entry: scripts/nox -s lint
        language: system
        pass_filenames: false
      - id: typecheck
        name: mypy
        entry: scripts/nox -s typecheck
        language: system
        files: ^(src/|pyproject\.toml$)
        pass_filenames: false
