"""A web address has no spaces, whatever gaps its font leaves."""

import re

WHOLE = re.compile(r"(https?://|www\.).+|[\w.-]+@[\w-]+\.[\w.]+")
_START = re.compile(r"https?://|www\.")
_MIDDLE = re.compile(r"\w[/?=&]\w|^[/?&]\w|\w\.(com|org|net)$")


def goes_on(first: str, second: str) -> bool:
    """Whether two close neighbours are pieces of one address. The second must be no word and no address by itself."""
    return bool(_START.match(first) and _MIDDLE.search(second) and not WHOLE.match(second))
