"""What this machine is: GPUs, driver, CPU, glibc and memory."""
