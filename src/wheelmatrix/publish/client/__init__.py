"""What runs on an installer's machine: choosing a wheel from an index, and installing it."""
