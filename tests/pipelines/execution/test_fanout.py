import os
import threading

import pytest

from spotting import SpotError
from spotting.models.folder import ModelFolder
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fanout import one_pass
from spotting_pipelines.execution.mapping import in_tasks, with_spotters
from spotting_pipelines.execution.stages import task_stage
from spotting_pipelines.execution.watchdog import exit_on_out_of_memory, watchdog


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
    with pytest.raises(SpotError, match="workers keep dying"):
        list(in_tasks(lambda _: os._exit(1), [0]))


def test_a_guarded_error_is_shown_and_only_lack_of_memory_ends_the_worker():
    def work(error):
        with exit_on_out_of_memory(), watchdog(60):
            raise error()

    cluster.connect()
    with pytest.raises(RuntimeError, match=r"(?s)in work.*ZeroDivisionError"):
        list(one_pass([ZeroDivisionError], [task_stage(work)]))
    assert list(one_pass([MemoryError], [task_stage(work)])) == [(MemoryError, None)]


def test_a_stream_is_read_as_it_comes_and_a_crash_costs_only_its_own_task():
    cluster.connect()
    first_is_done = threading.Event()

    def numbers():
        yield from range(30)
        assert first_is_done.wait(120)
        yield from range(30, 40)

    outcomes = {}
    for number, outcome in one_pass(numbers(), [task_stage(lambda number: os._exit(1) if number == 33 else -number)]):
        first_is_done.set()
        outcomes[number] = outcome
    assert outcomes == {number: -number for number in range(40)} | {33: None}
