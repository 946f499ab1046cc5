import threading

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
    monkeypatch.setattr(leases, "_ANSWER_SECONDS", 0.3)
    files.write_bytes(location := f"{store}/_meta/lease", b"killed 7")
    with lease(store) as check:
        check()
        files.write_bytes(location, b"usurper")
        with pytest.raises(SpotError, match="another job"):
            check()
    assert files.read_bytes(location) == b"usurper"


def test_the_holder_writes_only_when_it_is_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_POLL_SECONDS", 0.001)
    writes, polls, write, read = [], threading.Semaphore(0), files.write_bytes, files.read_bytes
    monkeypatch.setattr(files, "write_bytes", lambda *arguments: (writes.append(arguments), write(*arguments)))
    monkeypatch.setattr(files, "read_bytes", lambda location: (polls.release(), read(location))[1])
    with lease(str(tmp_path)):
        assert all(polls.acquire(timeout=60) for _ in range(50))
    assert len(writes) == 1
