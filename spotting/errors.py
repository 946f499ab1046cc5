"""Faults that the user can fix. The command line prints them as one line."""


class SpotError(Exception):
    """A wrong path, name, setting or file."""


class ImageError(SpotError):
    """An image that cannot be decoded."""


class LabelError(SpotError):
    """A label that cannot be understood."""
