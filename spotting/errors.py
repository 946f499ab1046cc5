"""Faults that the user can fix. The command line prints them as one line."""


class SpotError(Exception):
    """A wrong path, name, setting or file."""


class ImageError(SpotError):
    """An image that cannot be decoded."""


class LabelError(SpotError):
    """A label that cannot be understood."""


def is_not_a_bug(error: BaseException) -> bool:
    """Whether it is a fault of the user's files, storage or tracking server, which gets one line and no trace."""
    return isinstance(error, SpotError | OSError) or type(error).__module__.startswith(("botocore", "mlflow"))
