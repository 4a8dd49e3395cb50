"""Putting ``device_step`` in front of cicc and ptxas, the two slow steps of each arch.

nvcc stays in charge of the compile. It finds its tools through variables that it normally sets from its
profile. With ``--dont-use-profile`` it takes them from its environment, and there they lead to us.
"""

import re
import shutil

from wheelmatrix.shim import device_step, programs
from wheelmatrix.shim.config import Config


def compile_in_steps(
    config: Config, argv: list[str], env: dict[str, str], scratch: str, threads: int
) -> bool:
    """Run nvcc with our tools in place. Returns whether that worked; if not, nothing was printed.

    Up to ``threads`` archs run side by side, whenever cores are idle.
    """
    dry_run = programs.dry_run(argv, env, is_nvcc=True)
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)", dry_run, re.MULTILINE))
    if not {"PATH", "NVVMIR_LIBRARY_DIR"} <= variables.keys():
        return False

    # An older nvcc has no CICC_PATH, and finds cicc on PATH.
    cicc = shutil.which("cicc", path=variables.get("CICC_PATH", variables["PATH"]))
    ptxas = shutil.which("ptxas", path=variables["PATH"])
    if not (cicc and ptxas):
        return False

    launchers = f"{config.home}/shim/device-tools"
    ours = {
        "CICC_PATH": launchers,
        "PATH": f"{launchers}:{variables['PATH']}",
        device_step.REAL_PROGRAM_VARIABLES["cicc"]: cicc,
        device_step.REAL_PROGRAM_VARIABLES["ptxas"]: ptxas,
        device_step.SCRATCH_VARIABLE: scratch,
    }
    flags = ["--dont-use-profile", "--libdevice-directory", variables["NVVMIR_LIBRARY_DIR"]]
    output = programs.capture([*argv, *flags, f"--threads={threads}"], env | variables | ours)
    if output.code == 0:
        output.show()
    return output.code == 0
