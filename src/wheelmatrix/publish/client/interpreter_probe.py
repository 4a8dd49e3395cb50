"""Describes the Python that runs it, as one line of JSON. That may be any version that users install into."""

import importlib.util
import json
import sys
import sysconfig

if __name__ == "__main__":
    threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    description = {
        "program": sys.executable,
        "version": f"{sys.version_info.major}.{sys.version_info.minor}{threading}",
        # The first entry is the working directory.
        "path": sys.path[1:],
        "has_pip": importlib.util.find_spec("pip") is not None,
    }
    sys.stdout.write("\n" + json.dumps(description))
