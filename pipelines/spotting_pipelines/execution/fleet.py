"""How many workers read, and with what."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from spotting.errors import SpotError

if TYPE_CHECKING:
    from spotting_pipelines.execution.cluster import Cluster

_MOST_THREADS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    """None is chosen to suit the cluster: up to four workers for each GPU, or else one for each core."""

    min_workers: int = 1
    max_workers: int | None = None
    gpus: float | None = None
    """For each worker; a fraction shares a GPU."""
    threads: int | None = None
    batch_size: int | None = None
    """Images in one task, at most."""
    decoders: int = 0
    """CPU workers that fetch and decode for the readers, at most."""

    def fitted(self, cluster: Cluster) -> Fleet:
        """With every choice made. A request that the cluster can never meet is refused."""
        gpus = self.gpus
        if gpus is None:
            # One process cannot keep a GPU busy: its Python work holds the GIL.
            gpus = (
                0
                if not cluster.most_gpus
                else 0.25
                if cluster.cpus_per_gpu >= 8
                else 0.5
                if cluster.cpus_per_gpu >= 4
                else 1
            )
        if gpus > 1 or gpus < 0:
            raise SpotError(f"a worker uses from 0 to 1 GPU, not {gpus}")
        cpus = cluster.most_cpus - self.decoders
        sharers = cluster.most_gpus * int(1 / gpus) if gpus else max(cpus, 1)
        if sharers < self.min_workers:
            needs = f"{gpus:g} GPU" if gpus else "a CPU"
            raise SpotError(f"{self.min_workers} workers with {needs} each can never run on {cluster}")
        share = min(cpus // min(sharers, self.max_workers or sharers), int(cluster.cpus_per_gpu * gpus), _MOST_THREADS)
        threads = self.threads or max(share, 1)
        if (most := min(sharers, cpus // threads)) < self.min_workers:
            beside = f" beside {self.decoders} decoders" if self.decoders else ""
            raise SpotError(f"{self.min_workers} workers with {threads} CPU each can never run{beside} on {cluster}")
        if (self.max_workers or most) < self.min_workers:
            raise SpotError(f"the most workers, {self.max_workers}, is under the fewest, {self.min_workers}")
        batch_size = self.batch_size or (32 if self.decoders else 256 if gpus else 64)
        return replace(
            self, max_workers=min(self.max_workers or most, most), gpus=gpus, threads=threads, batch_size=batch_size
        )
