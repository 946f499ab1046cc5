import os
import threading

import pytest

from spotting import SpotError
from spotting.models.folder import ModelFolder
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fanout import _tasks, in_tasks, one_pass, with_spotters
from spotting_pipelines.execution.fleet import Fleet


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


def test_a_stream_is_read_as_it_comes_and_a_crash_costs_only_its_own_task():
    cluster.connect()
    first_is_done = threading.Event()

    def numbers():
        yield from range(30)
        assert first_is_done.wait(120)
        yield from range(30, 40)

    outcomes = {}
    for number, outcome in one_pass(numbers(), [_tasks(lambda number: os._exit(1) if number == 33 else -number)]):
        first_is_done.set()
        outcomes[number] = outcome
    assert outcomes == {number: -number for number in range(40)} | {33: None}


def cluster_of(*nodes, groups=()):
    return cluster.described(list(nodes), list(groups), False)


def test_a_fleet_takes_what_the_cluster_can_ever_hold():
    growing = cluster_of({}, groups=[({"CPU": 16, "GPU": 2}, 10)])
    assert growing.has_several_nodes and (growing.cpus, growing.most_gpus) == (0, 20)
    chosen = [Fleet(gpus=gpus).fitted(growing) for gpus in (1, None, 0)]
    assert [(one.max_workers, one.gpus, one.threads) for one in chosen] == [(20, 1, 8), (80, 0.25, 2), (160, 0, 1)]


@pytest.mark.parametrize(
    "wanted", [{"gpus": 0.5}, {"min_workers": 5}, {"decoders": 4}, {"min_workers": 3, "max_workers": 2}]
)
def test_a_fleet_that_can_never_run_is_refused(wanted):
    with pytest.raises(SpotError, match=r"never run|under the fewest"):
        Fleet(**wanted).fitted(cluster_of({"CPU": 4}))
