"""The failures that are reported as one line, without a traceback."""


class Error(Exception):
    """A tool or a run failed."""

    exit_status = 1


class InputError(Error):
    """Something that the user gave is wrong. The message names the cause and the fix."""

    exit_status = 2


class CompileError(Error):
    """One compile failed. The module is named and the work goes on."""
