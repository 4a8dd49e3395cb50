"""Writing down each command, for ``builder.records`` to read when the build has ended."""

import os

from wheelmatrix.shim import file_io, units
from wheelmatrix.shim.command import PREPROCESS_FLAGS, Command

LOG_NAME = "commands"


class Recording:
    """One line of the log, in the making. Its fields are those of ``builder.records.Record``."""

    def __init__(self, command: Command) -> None:
        self._command = command
        is_probe = command.is_probe or command.has(PREPROCESS_FLAGS)
        self.fields: dict[str, object] = {
            "argv": command.argv,
            "cwd": os.getcwd(),
            "is_probe": is_probe,
            "device": command.is_device and bool(command.sources) and not is_probe,
            "notes": [] if is_probe else command.notes,
        }
        if command.is_cacheable:
            self.fields["unit"] = units.name_of(command)

    def finish(self, code: int) -> None:
        file_io.append_json(f"{self._command.config.records}/{LOG_NAME}", {**self.fields, "code": code})
