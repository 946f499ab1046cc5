import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Tests never touch the developer's cluster, tracking server or cloud account.
for name in (
    "RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
    "SPOT_STORAGE",
    "SPOT_API_TOKEN",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
):
    os.environ.pop(name, None)
_HOME = tempfile.TemporaryDirectory(prefix="spot-tests-", ignore_cleanup_errors=True)
os.environ |= {
    "SPOT_HOME": _HOME.name,
    "MLFLOW_DISABLE_TELEMETRY": "true",  # for the tests that import MLflow themselves
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

from tests import helpers  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spotter():
    from spotting import Spotter

    return Spotter.load(device="cpu")


@pytest.fixture(scope="session")
def shared_data() -> Path:
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public datasets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def shards(tmp_path_factory) -> str:
    """Signs with known words: 24 to train on, 4 to validate on and 4 to test on."""
    folder = tmp_path_factory.mktemp("shards")
    helpers.write_shards(folder, train=24, val=4, test=4)
    return str(folder)
