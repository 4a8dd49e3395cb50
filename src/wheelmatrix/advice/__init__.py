"""Every heuristic: what a log means, how to fix a failed job, and a project's first matrix.

Nothing here decides the bytes of a wheel.

- ``diagnosis`` turns a log into findings. ``log_blocks`` cleans the log, and ``matching`` searches it for
  the patterns of ``rules``, which are the TOML files in ``data``.
- ``remedies`` turns a failed job's findings into the lines that its matrix needs.
- ``survey`` reads a project's files, and ``starter`` writes its first matrix from that.
"""
