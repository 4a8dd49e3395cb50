"""Acting as cicc or ptxas: wait for a core, look for stored code, and otherwise become the real program.

This starts twice for each arch of a file, so it imports next to nothing. ``device_tools`` sets its variables.
"""

import os
import sys

from wheelmatrix.shim import cores

REAL_PROGRAM_VARIABLES = {"cicc": "WHEELMATRIX_SHIM_CICC", "ptxas": "WHEELMATRIX_SHIM_PTXAS"}
SCRATCH_VARIABLE = "WHEELMATRIX_SHIM_STEP_SCRATCH"
SHARES_CORES_VARIABLE = "WHEELMATRIX_SHIM_SHARES_CORES"
STORE_VARIABLE = "WHEELMATRIX_SHIM_STORE"


def main(config_file: str, tool: str) -> None:
    """Do one step, on this process's arguments."""
    real = os.environ[REAL_PROGRAM_VARIABLES[tool]]
    scratch = os.environ[SCRATCH_VARIABLE]
    args = sys.argv[1:]
    if os.environ[SHARES_CORES_VARIABLE]:
        core = cores.take_for_step(scratch)
        os.set_inheritable(core, True)  # So that the real program goes on holding it.
    if folder := os.environ[STORE_VARIABLE]:
        from wheelmatrix.shim import config, device_store, nvcc_steps

        store = device_store.Store(config.load(config_file), folder)
        if device_store.reuse(store, tool, real, nvcc_steps.Step(args, scratch)):
            return
    os.execv(real, [real, *args])
