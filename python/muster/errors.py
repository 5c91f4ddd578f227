"""What the SDK raises, and warns of."""

from __future__ import annotations

import sys
import warnings


class MusterError(RuntimeError):
    """`code` is the API's, such as DENIED or UNAVAILABLE."""

    def __init__(self, message: str, hint: str = "", code: str = "FAILED") -> None:
        super().__init__(message, hint, code)
        self.message = message
        self.hint = hint
        self.code = code

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InvalidJob(MusterError, ValueError):
    """The request is wrong, and nothing was submitted."""


class NotFound(MusterError, LookupError):
    """There is no such job or file."""


class JobFailed(MusterError):
    """The job failed or was cancelled, and no exception of its function stands for that."""


class PythonMismatch(JobFailed):
    """The node's Python cannot load a function from this one."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a function raised on a node."""


class MusterWarning(UserWarning):
    """Something in a job has no effect, is likely a mistake, or is damaged."""


def warn(text: str) -> None:
    """At the caller's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "muster":
        level, frame = level + 1, frame.f_back
    warnings.warn(text, MusterWarning, stacklevel=level)
