"""``python -m wheelmatrix``."""

from wheelmatrix.cli.main import main

raise SystemExit(main())
