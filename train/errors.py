"""Failures that are shown as a few lines, with no traceback."""


class RunError(Exception):
    """Its message names the cause and, where there is one, the remedy."""


class Unsuitable(RunError):
    """An arm cannot be built for this model or data. Nothing is broken, so a race goes on without it.

    The message becomes part of the verdict, which is published, so it names no local path.
    """


class Outgrown(RunError):
    """An engine that an earlier stage started has no room for this one, so new workers have to take it."""

    def __init__(self) -> None:
        super().__init__("the engine was started for shorter responses or another kind of adapter")


def first_line(error: BaseException) -> str:
    """The first line of a library's error, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
