"""Several learner processes, joined by torch.distributed.

Every rank runs the same update on the same batch. Only the costly part, the convolutional layers, is split by rows. So
each algorithm gives the update that one process would, with no distributed code of its own.
"""

import logging
import os
import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch import distributed as dist

from playfield.errors import InvalidArgument
from playfield_trainer.run.archives import Arrays, pack, unpack

log = logging.getLogger(__name__)


def _interface_towards(host: str, port: str) -> str:
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        # This sends nothing. It only picks a route.
        probe.connect(address)
        own = probe.getsockname()[0]
    return next(name for name, held in psutil.net_if_addrs().items() if any(entry.address == own for entry in held))


def join_team() -> None:
    """Reads the variables that torchrun sets, and returns when every rank has come."""
    if missing := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if not os.getenv(name)]:
        raise InvalidArgument(f"WORLD_SIZE asks for several learners, which also needs {', '.join(missing)}")
    host, port = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.getenv("LOCAL_RANK", "0")) % torch.cuda.device_count())
    # Left alone, gloo gives the others the address of this host's name, which on Debian is a loopback address.
    if "GLOO_SOCKET_IFNAME" not in os.environ:
        os.environ["GLOO_SOCKET_IFNAME"] = _interface_towards(host, port)
    log.info("waiting for all %s learners to meet at %s, port %s", os.environ["WORLD_SIZE"], host, port)
    # NCCL refuses two ranks on one GPU.
    own_gpu = torch.cuda.is_available() and int(os.getenv("LOCAL_WORLD_SIZE", "1")) <= torch.cuda.device_count()
    # Ranks wait as long as it takes for rollouts to come. One that dies is noticed by its closed connection.
    dist.init_process_group("cpu:gloo,cuda:nccl" if own_gpu else "gloo", timeout=timedelta(days=20))


def in_team() -> bool:
    return dist.is_available() and dist.is_initialized()


def tell(arrays: Arrays) -> None:
    """Rank 0 sends; the others `hear`. An archive of arrays, because torch's way of sending objects is pickle."""
    archive = bytearray(pack(arrays))
    dist.broadcast(torch.tensor([len(archive)]), 0)
    dist.broadcast(torch.frombuffer(archive, dtype=torch.uint8), 0)


def hear() -> dict[str, NDArray[Any]]:
    size = torch.tensor([0])
    dist.broadcast(size, 0)
    data = torch.empty(int(size), dtype=torch.uint8)
    dist.broadcast(data, 0)
    return unpack(data.numpy().tobytes())


def split_rows(compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`compute(x)`, of which each rank works out its own rows. Gradients flow through those rows only."""
    if not in_team():
        return compute(x)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    start, stop = (len(x) * share // ranks for share in (rank, rank + 1))
    own = compute(x[start:stop])
    if own.requires_grad:
        # Averaging over ranks is right for the layers that all of them compute. This makes it a sum for these.
        own.register_hook(lambda gradient: gradient * ranks)
    rows = own.new_zeros(len(x), *own.shape[1:])
    rows[start:stop] = own.detach()
    dist.all_reduce(rows)
    return torch.cat([rows[:start], own, rows[stop:]])


def average(gradients: Sequence[Tensor]) -> None:
    if in_team():
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / dist.get_world_size()
        dist.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))
