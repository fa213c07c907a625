"""This module defines every error that is worded for people. Any other that escapes is a bug."""


class BatchError(Exception):
    """A `BatchError` is the base of these errors. Raised itself, it says that an action did not apply."""

    exit_status = 1
    http_status = 409


class BadInput(BatchError):
    """`BadInput` says that the request is wrong.

    The message names the place and the fix, and nothing was stored.
    """

    exit_status = 2
    http_status = 400


class NotFound(BadInput):
    """`NotFound` says that there is no such job, task, attempt or engine."""

    http_status = 404


class Unreachable(BatchError):
    """`Unreachable` says that the daemon or an engine cannot answer."""

    exit_status = 3
    http_status = 503


class NoAnswer(Unreachable):
    """`NoAnswer` says that the daemon is there, but does not answer."""


BY_HTTP_STATUS = {kind.http_status: kind for kind in (BatchError, BadInput, NotFound, Unreachable)}
