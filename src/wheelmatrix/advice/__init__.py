"""Finds the cause of a failure in a build or run log, and says how to fix it.

A log passes through these modules in order:

- ``log_blocks`` reads it as small blocks, without colours and timestamps;
- ``matching`` finds every place where a pattern of ``rules`` matches, and ``excerpt`` judges each by its
  surroundings;
- ``triage`` drops what is harmless or only a consequence, and orders the rest;
- ``advice`` words the cause and the fix, and ``findings`` puts it all together.

The rules themselves are the TOML files in ``data``.
"""
