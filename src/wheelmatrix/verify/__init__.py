"""Testing wheels at six levels: static, import, run, cpu, load and gpu. Each has a module ``NAME_level``."""
