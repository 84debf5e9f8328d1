"""The errors that users see as a message and not as a traceback."""


class InputError(ValueError):
    """A user's mistake. The message names the file, the place and the cause; commands exit 2."""


class RunError(RuntimeError):
    """The input was fine, but the work failed. Commands exit 1."""
