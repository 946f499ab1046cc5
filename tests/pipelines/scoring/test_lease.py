import pytest

from spotting import SpotError
from spotting.io import files
from spotting_pipelines.scoring import lease as leases
from spotting_pipelines.scoring.lease import lease


def test_a_second_live_job_is_refused_and_the_first_goes_on(store):
    with lease(store) as check:
        with pytest.raises(SpotError, match="another job"), lease(store):
            pass
        check()
    assert not files.exists(f"{store}/_meta/lease")


def test_a_dead_jobs_lease_is_taken_and_a_lost_one_stops_writing(store, monkeypatch):
    monkeypatch.setattr(leases, "_STALE_SECONDS", 0.3)
    files.write_bytes(location := f"{store}/_meta/lease", b"killed 7")
    with lease(store) as check:
        check()
        files.write_bytes(location, b"usurper")
        with pytest.raises(SpotError, match="another job"):
            check()
    assert files.read_bytes(location) == b"usurper"
