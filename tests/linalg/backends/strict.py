"""Runs commands with `torch-cpu` held to a GPU's rules, and prints the bytes that each has moved to and from it.

With PRETEND_GPU_BYTES, the device `gpu` finds two such devices, each with that much memory.
"""

import os
import shlex
import sys

import numpy as np
import torch

from elmmpi.__main__ import main
from elmmpi.linalg.backends import cuda, tensors

CROSSED = {"up": 0, "down": 0}
_WAYS_OUT = {"numpy", "__array__", "__dlpack__", "cpu", "to", "tolist", "item", "data_ptr", "__bool__", "__float__"}


def leaves(values):
    for value in values:
        yield from leaves(value) if isinstance(value, list | tuple) else [value]


class Far(torch.Tensor):
    """Refuses operands of the host, and every way there."""

    @classmethod
    def __torch_function__(cls, function, types, given=(), options=None):
        name = getattr(function, "__name__", "")
        assert name not in _WAYS_OUT, f"{name} reads the device's memory"
        for value in leaves([*given, *(options or {}).values()]):
            is_near = isinstance(value, np.ndarray | torch.Tensor) and not isinstance(value, Far)
            assert not is_near, f"{name} mixes host and device"
        return super().__torch_function__(function, types, given, options)


class Strict(tensors.Tensors):
    def zeros(self, *given, **named):
        return super().zeros(*given, **named).as_subclass(Far)

    def put(self, values, dtype=None):
        assert isinstance(values, np.ndarray)
        return super().put(values, dtype)

    def _upload(self, staged):
        CROSSED["up"] += staged.nbytes
        return staged.as_subclass(Far)

    def _download(self, array, staged):
        assert isinstance(array, Far)
        CROSSED["down"] += staged.nbytes
        with torch._C.DisableTorchFunctionSubclass():
            return staged.copy_(array)


class Pretended(Strict):
    def __init__(self, index, sharers):
        super().__init__()
        self.name, self.memory = f"pretended GPU {index}", int(os.environ["PRETEND_GPU_BYTES"]) / sharers


if __name__ == "__main__":
    tensors.Tensors = Strict
    if "PRETEND_GPU_BYTES" in os.environ:
        cuda.visible_gpus, cuda.Cuda = lambda: ["first", "second"], Pretended
    for command in sys.argv[1:]:
        if status := main(shlex.split(command)):
            sys.exit(status)
        print("crossed", *CROSSED.values(), flush=True)
        CROSSED.update(up=0, down=0)
