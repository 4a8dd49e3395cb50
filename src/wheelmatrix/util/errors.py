"""The errors that users meet, each with its exit code."""

EXIT_BUG = 70
EXIT_INTERRUPTED = 130


class WheelmatrixError(Exception):
    """A fault with a cause that we can name and, where there is one, a fix."""

    exit_code = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    @property
    def sentence(self) -> str:
        """The cause and the fix on one line."""
        return f"{self.cause}; {self.fix}" if self.fix else self.cause

    def __str__(self) -> str:
        return f"{self.cause}\n  fix: {self.fix}" if self.fix else self.cause


class FailedError(WheelmatrixError):
    """A build or a check failed, or the answer is no."""


class InputError(WheelmatrixError):
    """A file or an argument is wrong."""

    exit_code = 2


class UnavailableError(WheelmatrixError):
    """This machine lacks something."""

    exit_code = 3
