"""Errors that the user can fix."""

import sys
from types import TracebackType


class UsageError(ValueError):
    """Bad flags or input. The message names the cause and the fix."""


class LineError(UsageError):
    """A line of a user's text is refused. The lines before it can still be answered."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number} {problem}")
        self.number, self.problem = number, problem


def report_without_traceback() -> None:
    """End fairseq's commands on one line when a UsageError is the cause."""
    if "fairseq_cli" not in sys.modules:  # a user's own program keeps its tracebacks
        return
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # fairseq's trainer replaces an error from loading with a generic one, so look underneath.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UsageError):
            cause = cause.__context__
        if cause is None:
            previous_hook(kind, error, trace)
        else:
            print(f"error: {cause}", file=sys.stderr)

    sys.excepthook = hook
