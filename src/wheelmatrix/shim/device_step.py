"""Acting as cicc or ptxas: wait for a core, and become the real program.

This starts twice for each arch of a file, so it imports next to nothing. ``device_tools`` sets its variables.
"""

import os
import sys

from wheelmatrix.shim import cores

REAL_PROGRAM_VARIABLES = {"cicc": "WHEELMATRIX_SHIM_CICC", "ptxas": "WHEELMATRIX_SHIM_PTXAS"}
SCRATCH_VARIABLE = "WHEELMATRIX_SHIM_STEP_SCRATCH"


def main(_config_file: str, tool: str) -> None:
    """Do one step, on this process's arguments."""
    real = os.environ[REAL_PROGRAM_VARIABLES[tool]]
    core = cores.take_for_step(os.environ[SCRATCH_VARIABLE])
    os.set_inheritable(core, True)  # So that the real program goes on holding it.
    os.execv(real, [real, *sys.argv[1:]])
