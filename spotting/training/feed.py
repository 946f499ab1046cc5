"""Moves batches to the device ahead of the loop, and reuses recent ones where the device would otherwise wait."""

import queue
import threading
from collections import deque
from collections.abc import Generator, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

_RECENT = 48


def feed(
    batches: Iterator[Mapping[str, np.ndarray | Tensor]], device: torch.device, replay: int
) -> Generator[tuple[dict[str, Tensor], bool], None, None]:
    """Each batch, and whether it is new. On average a batch is used at most `replay` times."""
    ready: queue.Queue[dict[str, Tensor] | BaseException] = queue.Queue(2)
    is_done = threading.Event()

    def offer(item: dict[str, Tensor] | BaseException) -> None:
        while not is_done.is_set():
            try:
                return ready.put(item, timeout=0.1)
            except queue.Full:
                continue
        return None

    def fetch() -> None:
        try:
            while not is_done.is_set():
                offer({name: torch.as_tensor(part) for name, part in next(batches).items()})
        except BaseException as error:
            offer(error)

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    recent: deque[dict[str, Tensor]] = deque(maxlen=_RECENT if replay > 1 else 0)
    credit, rng = 0, np.random.default_rng(0)
    try:
        while True:
            if credit and ready.empty():
                credit -= 1
                yield recent[rng.integers(len(recent))], False
                continue
            if isinstance(item := ready.get(), BaseException):
                raise item
            batch = {
                name: part if name.startswith("words.") else part.to(device, non_blocking=True)
                for name, part in item.items()
            }
            recent.append(batch)
            credit = min(credit + replay - 1, _RECENT * (replay - 1))
            yield batch, True
    finally:
        is_done.set()
        thread.join(10)
