"""Scripts that are copied out and run by the Python under test: standard library only, from Python 3.8 on."""
