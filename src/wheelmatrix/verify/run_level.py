"""The run level: ``smoke.run`` passes on this machine."""

from wheelmatrix import machine_facts
from wheelmatrix.util.errors import FailedError, UnavailableError
from wheelmatrix.verify import attempt, shell_command
from wheelmatrix.verify.installation import Installed

_COMMAND_NOT_FOUND = 127


def test(installed: Installed) -> None:
    """Run the command once, without emulating another CPU."""
    options = installed.sandbox.options
    present = machine_facts.cpu_level()
    if present and present < options.cpu_level and not options.emulated:
        raise UnavailableError(f"the wheel needs an x86-64-{options.cpu_level} CPU, and this is {present}")

    title = f"`{options.smoke.run.strip()}`"
    result = shell_command.run(installed, options.smoke.run, title=title).result
    if result.ok:
        return
    cause = f"{title} {attempt.describe_failure(result, options.smoke.timeout)}"
    # A build's image holds little but Python, and that is no fault of the wheel's.
    if result.code == _COMMAND_NOT_FOUND and installed.sandbox.image:
        raise UnavailableError(
            cause, "list the tool in `smoke.requires`, or run `smoke` on a machine with it"
        )
    raise FailedError(cause)
