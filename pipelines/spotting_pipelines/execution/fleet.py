"""How many workers read, and with what."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from spotting.errors import SpotError

if TYPE_CHECKING:
    from spotting_pipelines.execution.cluster import Cluster

_MAX_THREADS = 8
_MAX_WORKERS = 4096  # on a cluster that may grow


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    """None is chosen to suit the cluster: up to four workers for each GPU, or else one for each core."""

    min_workers: int = 1
    max_workers: int | None = None
    """A ceiling. On a cluster that may grow, it is far above `ready_workers` by default."""
    gpus: float | None = None
    """For each worker; a fraction shares a GPU."""
    threads: int | None = None
    batch_size: int | None = None
    """Images in one task, at most."""
    decoders: int = 0
    """CPU workers that fetch and decode for the readers, at most."""
    ready_workers: int = 1
    """How many the nodes held when it was fitted."""

    def __post_init__(self) -> None:
        if self.gpus is not None and not 0 <= self.gpus <= 1:
            raise SpotError(f"a worker uses from 0 to 1 GPU, not {self.gpus}")

    def fitted(self, cluster: Cluster) -> Fleet:
        """With every choice made, once the cluster has room for the fewest workers."""
        if (self.max_workers or self.min_workers) < self.min_workers:
            raise SpotError(f"the most workers, {self.max_workers}, is under the fewest, {self.min_workers}")
        gpus = _gpu_share(cluster) if self.gpus is None else self.gpus
        readers = [{"CPU": self.threads or 1, "GPU": gpus}] * self.min_workers
        cluster = cluster.with_room_for([*readers, *[{"CPU": 1.0}] * self.decoders])

        cpus = cluster.cpus - self.decoders
        places = cluster.gpus * int(1 / gpus) if gpus else cpus
        places = min(places, self.max_workers or places)
        threads = self.threads or 1
        if gpus and not self.threads:
            cpus_each = min(cpus // places, int(cluster.cpus_per_gpu * gpus), _MAX_THREADS)
            threads = max(cpus_each, 1)
        ready = max(min(places, cpus // threads), self.min_workers)
        return replace(
            self,
            max_workers=ready if cluster.is_embedded else self.max_workers or max(ready, _MAX_WORKERS),
            ready_workers=ready,
            gpus=gpus,
            threads=threads,
            batch_size=self.batch_size or (32 if self.decoders else 256 if gpus else 64),
        )


def _gpu_share(cluster: Cluster) -> float:
    """One process cannot keep a GPU busy, since its Python work holds the GIL. Each needs two cores."""
    if not cluster.gpus:
        return 0
    if cluster.cpus_per_gpu >= 8:
        return 0.25
    return 0.5 if cluster.cpus_per_gpu >= 4 else 1
