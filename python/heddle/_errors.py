class Error(Exception):
    """heddle was unable to do what was asked. A fault that it finds is a report, not an error."""


class UsageError(Error, ValueError):
    """The request cannot be served as written."""
