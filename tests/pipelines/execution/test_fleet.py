import pytest

from spotting import SpotError
from spotting_pipelines.execution.cluster import Cluster, Node
from spotting_pipelines.execution.fleet import Fleet


def cluster_of(*nodes, is_embedded=True):
    return Cluster(nodes, is_embedded, lambda node: node.gpu_kind == "H100")


def test_a_fleet_takes_what_the_cluster_holds():
    cluster = cluster_of(Node("a", 16, 2, "H100"))
    chosen = [Fleet(gpus=gpus).fitted(cluster) for gpus in (1, None, 0)]
    assert [(one.max_workers, one.gpus, one.threads) for one in chosen] == [(2, 1, 8), (8, 0.25, 2), (16, 0, 1)]


def test_a_fleet_leaves_room_for_nodes_that_join_later():
    cluster = cluster_of(Node("head", 0), Node("a", 2), is_embedded=False)
    unbounded, bounded = Fleet().fitted(cluster), Fleet(max_workers=5).fitted(cluster)
    assert (unbounded.ready_workers, bounded.ready_workers, bounded.max_workers) == (2, 2, 5)
    assert unbounded.max_workers > 1000


def test_only_usable_gpus_count():
    apple = Node("a", 8, 1, "M3")
    assert Fleet().fitted(cluster_of(apple)).gpus == 0
    mixed = cluster_of(apple, Node("b", 8, 1, "H100"))
    assert (mixed.gpus, mixed.gpu_selector) == (1, {"ray.io/node-id": "!in(a)"})


@pytest.mark.parametrize(
    "wanted", [{"gpus": 0.5}, {"gpus": 2}, {"min_workers": 5}, {"decoders": 4}, {"min_workers": 3, "max_workers": 2}]
)
def test_a_fleet_that_can_never_run_is_refused(wanted):
    with pytest.raises(SpotError, match=r"never run|under the fewest|from 0 to 1"):
        Fleet(**wanted).fitted(cluster_of(Node("a", 4)))
