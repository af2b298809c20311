"""Errors that are shown as a message, never as a traceback."""


class BaselineError(Exception):
    """Bad usage, config or environment. The message names the cause and the cure."""

    exit_code = 2


class NotFinite(BaselineError):
    """A key gave NaN or infinity."""


class Damage(BaselineError):
    """Stored data that cannot be trusted."""

    exit_code = 1


class NewerFormat(Damage):
    """Stored data that a later release wrote, which this one must not overwrite."""

    def __init__(self, what: str, found: object, newest: int = 1) -> None:
        super().__init__(
            f"{what} has format {found}, and this baselinekit reads format {newest}. Upgrade baselinekit."
        )
