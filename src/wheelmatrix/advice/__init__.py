"""Every heuristic: what a log means, how to fix a failed job, a first matrix, and what would save time.

Nothing here decides the bytes of a wheel.

- ``diagnosis`` turns a log into findings. ``log_blocks`` cleans the log, and ``matching`` searches it for
  the patterns of ``rules``, which are the TOML files in ``data``.
- ``remedies`` turns a failed job's findings into the lines that its matrix needs.
- ``build_time`` sums up the times of a build's compiles, and says what would shorten them.
- ``survey`` reads a project's files, and ``starter`` writes its first matrix from that.
"""
