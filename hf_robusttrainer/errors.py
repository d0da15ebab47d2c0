"""Errors that the input or the environment causes. They end a command with one line; any other keeps its traceback."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _find_disk_full_error(error: BaseException | None) -> BaseException | None:
    """Return the exception in the chain of `error` that reports a full disk, if there is one."""
    while error is not None:
        has_code = isinstance(error, OSError) and error.errno in DISK_FULL_CODES
        # Libraries written in Rust raise their own exception types, with the system's message in their text.
        if has_code or any(f"{os.strerror(code)} (os error" in str(error) for code in DISK_FULL_CODES):
            return error
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def explain_errors(message: str, *exception_types: type[Exception]) -> Iterator[None]:
    """Re-raise a library's rejection of the user's input as an input error that starts with `message`.

    Args:
        message (`str`): What failed, and how to fix it.
        exception_types (`type[Exception]`): The types to convert besides `ValueError` and `OSError`.
    """
    converted_types: tuple[type[Exception], ...] = (ValueError, OSError, *exception_types)
    try:
        yield
    except converted_types as error:
        if _find_disk_full_error(error):
            raise
        error_type = OSError if isinstance(error, OSError) else ValueError
        raise error_type(f"{message}: {error}") from error


def _is_input_error(error: Exception) -> bool:
    """Return whether a `raise` statement in this package or in the running recipe raised `error`."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    statement = traceback.extract_tb(error.__traceback__)[-1].line or ""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_raised_here = package in (__package__, "__main__") and statement.startswith("raise ")
    return isinstance(error, ValueError | OSError) and is_raised_here


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with a one-line message, and no traceback, on an input error or a full disk.

    Example:

    ```python
    with plain_errors():
        main()
    ```
    """
    try:
        yield
    except Exception as error:
        if cause := _find_disk_full_error(error):
            raise SystemExit(
                f"error: The disk is full, or a quota was reached ({cause}). Free some space, or write to another disk."
            ) from error
        if _is_input_error(error):
            raise SystemExit(f"error: {error}") from error
        raise
