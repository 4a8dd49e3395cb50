"""Where a job runs: in a container through cibuildwheel, or on this machine."""
