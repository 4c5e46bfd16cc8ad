"""What a real GPU adds to the PyTorch back end: finding it, and copies that overlap its products."""

import os
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from elmmpi.base.errors import InputError
from elmmpi.linalg.backends.cpu import Array
from elmmpi.linalg.backends.tensors import Tensors

_UPLOADS_AHEAD = 6  # two chunks, each with its targets and its weights


def visible_gpus() -> list[str]:
    """A name for each that no other GPU has, on any host. Their numbers would depend on CUDA_VISIBLE_DEVICES."""
    host, shown = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if torch.cuda.is_available():
        return [f"{host} {_identity(at)}" for at in range(torch.cuda.device_count())]
    cause = "Ask the job for one, and check the driver" + (
        "" if shown is None else f" and CUDA_VISIBLE_DEVICES={shown}"
    )
    if not (torch.version.cuda or torch.version.hip):
        cause = f"PyTorch {torch.__version__} is built for processors alone. Install a build for CUDA or ROCm"
    raise InputError(f"The device is gpu, but no GPU can be used on {host}. {cause}, or choose the device cpu.")


def _identity(index: int) -> str:
    """ROCm gives all cards without a UUID the same one, and the slices of one card share its place on the bus."""
    card = torch.cuda.get_device_properties(index)
    return " ".join(str(getattr(card, key, "")) for key in ("uuid", "pci_domain_id", "pci_bus_id", "pci_device_id"))


@contextmanager
def keeping_the_current_gpu() -> Iterator[None]:
    """For a program that uses GPUs itself. In any other, going back would open a context on GPU 0."""
    with ExitStack() as stack:
        if torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        yield


class Cuda(Tensors):
    """PyTorch gives ROCm the same name."""

    def __init__(self, index: int, sharers: int) -> None:
        super().__init__(torch.device("cuda", index))
        try:
            torch.cuda.set_device(index)
            self._copies = torch.cuda.Stream(index)
            unused = torch.cuda.memory_reserved(index) - torch.cuda.memory_allocated(index)
            self.memory = torch.cuda.mem_get_info(index)[0] / sharers + unused
            self.get(self.zeros((1, 1)))  # fails if this PyTorch has no kernels for the card
        except RuntimeError as error:
            raise InputError(
                f"GPU {index} of {socket.gethostname()} cannot be used: {str(error).splitlines()[0]}"
            ) from None
        self.name = torch.cuda.get_device_name(index)
        self._marks = deque[Any]()

    def wait(self, meanwhile: Callable[[], None]) -> None:
        done = torch.cuda.current_stream(self._device).record_event()
        while not done.query():
            meanwhile()
            os.sched_yield()

    def _upload(self, staged: torch.Tensor) -> Array:
        """On a stream of its own, while earlier products run. The host may get only a little ahead of those."""
        torch.cuda.set_device(self._device)  # a new thread would otherwise open a context on GPU 0
        products = torch.cuda.current_stream(self._device)
        self._marks.append(products.record_event())
        if len(self._marks) > _UPLOADS_AHEAD:
            self._marks.popleft().synchronize()
        with torch.cuda.stream(self._copies):
            array = staged.to(self._device, non_blocking=True)
        products.wait_stream(self._copies)
        array.record_stream(products)  # or its memory could go to the next copy while a product reads it
        return array
