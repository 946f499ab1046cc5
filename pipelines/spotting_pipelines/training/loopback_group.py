"""A PyTorch process group for the embedded Ray. PyTorch's usual rendezvous listens on every interface."""

import os
import socket
import tempfile
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="spot-group-")
        size, library = len(worker_group), "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        meeting = f"file://{self._folder.name}/rendezvous"
        ray.get([worker_group.execute_single_async(rank, _join, library, meeting, rank, size) for rank in range(size)])


def _join(library: str, meeting: str, rank: int, size: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    dist.init_process_group(library, meeting, rank=rank, world_size=size)


@dataclass
class LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend
