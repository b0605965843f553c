"""Wayfare's expected errors. The command line prints them without a traceback."""


class WayfareError(Exception):
    """An error that the user can fix. The message says how."""


class InputError(WayfareError, ValueError):
    """A file, setting or action is invalid. The message names the file, the field and the fix."""


class EpisodeError(WayfareError):
    """A service that one episode needed has failed. That episode is errored, and is redone when the run resumes."""
