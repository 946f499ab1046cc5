import os

import pytest

from pipelines import cluster
from pipelines.fanout import in_tasks, with_spotters
from spotting import SpotError
from spotting.models.folder import ModelFolder


def test_a_worker_loads_the_model_once_and_its_death_loses_nothing(tmp_path):
    def work(spotter, number):
        if number == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number, os.getpid(), id(spotter)

    outcomes = list(with_spotters(cluster.connect(), ModelFolder.find("glass-fast"), work, range(12)))
    assert sorted(number for number, _, _ in outcomes) == list(range(12))
    assert len({outcome[1:] for outcome in outcomes}) == len({outcome[1] for outcome in outcomes})


def test_a_task_that_always_crashes_stops_the_job():
    cluster.connect()
    with pytest.raises(SpotError, match="workers keep dying"):
        list(in_tasks(lambda _: os._exit(1), [0]))
