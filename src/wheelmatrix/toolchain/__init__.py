"""Conda, image and system toolchains, the lock file and the compiler shim."""
