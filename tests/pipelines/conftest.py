import uuid

import pytest


@pytest.fixture(scope="session", autouse=True)
def s3_server():
    """An S3 server on loopback. It starts before Ray does, so that Ray's workers inherit its address."""
    import ray
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        yield
    ray.shutdown()
    server.stop()


@pytest.fixture
def bucket() -> str:
    import boto3

    boto3.client("s3").create_bucket(Bucket=(name := uuid.uuid4().hex))
    return f"s3://{name}"


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path) -> str:
    return request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path / "store")
