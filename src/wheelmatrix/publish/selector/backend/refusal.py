"""The one error of the selector's backend."""


class Refusal(Exception):
    """The selector gives no wheel. The message names the cause and the fix."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}\n  fix: {fix}")
