"""The inventory of a wheel, and rewriting one."""
