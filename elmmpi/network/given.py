"""Hidden neurons from a user's own file."""

import numpy as np

from elmmpi.backend.activations import RADIAL, Neurons
from elmmpi.hdf5.opening import find_dataset, load_filters, open_file
from elmmpi.settings.errors import InputError
from elmmpi.settings.schema import GivenNeurons, GroupSettings


def read_neurons(settings: GroupSettings, which: slice, inputs: int | None) -> Neurons:
    """Some of a group's. The file may hold more than the group, for it to grow. `inputs` may not be known yet."""
    given = settings.init
    assert isinstance(given, GivenNeurons)
    with open_file(given.file) as file:
        weights, bias = find_dataset(file, given.weights), find_dataset(file, given.bias)
        fits = bias.ndim == 1 and weights.shape[1:] == bias.shape and inputs in (None, len(weights))
        if not fits or len(bias) < settings.neurons or {weights.dtype.kind, bias.dtype.kind} - set("biuf"):
            raise InputError(
                f"{given.file}: {given.weights} has the shape {weights.shape} and {given.bias} {bias.shape}. They must "
                f"be numbers of the shapes ({inputs or 'inputs'}, k) and (k,), for k of at least {settings.neurons}."
            )
        for dataset in (weights, bias):
            load_filters(dataset)
        neurons = Neurons(settings.activation, weights[:, which].astype(float), bias[which].astype(float))
    if not (np.isfinite(neurons.weights).all() and np.isfinite(neurons.bias).all()):
        raise InputError(f"{given.file}: {given.weights} or {given.bias} holds NaN or infinity.")
    if settings.activation in RADIAL and (neurons.bias <= 0).any():
        raise InputError(f"{given.file}: {given.bias} must be above 0 for {settings.activation} neurons.")
    return neurons


def require_same_neurons(settings: GroupSettings, which: slice, stored: np.ndarray) -> None:
    """Before more are taken from the file. `stored` is the (d + 1, k) weights and biases of some that were."""
    found = read_neurons(settings, which, len(stored) - 1)
    if not np.array_equal(np.vstack([found.weights, found.bias]), stored):
        assert isinstance(settings.init, GivenNeurons)
        raise InputError(
            f"{settings.init.file} has changed: it no longer begins with the network's neurons. Put the earlier file "
            "back, or list this one under another name as a new group."
        )
