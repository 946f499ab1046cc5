import pytest

from tests.helpers import shorten_the_general_check


@pytest.fixture(autouse=True)
def _short_general_check(monkeypatch):
    shorten_the_general_check(monkeypatch)
