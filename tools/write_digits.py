#!/usr/bin/env python
"""Write the 8 × 8 digits that come with scikit-learn (Alpaydin and Kaynak, UCI) to the HDF5 file that is named."""

import sys

import h5py
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

if __name__ == "__main__":
    digits = load_digits()
    arrays = train_test_split(digits.images.astype("uint8"), digits.target, random_state=0)
    with h5py.File(sys.argv[1], "w") as file:
        file.update(dict(zip(("train/X", "test/X", "train/y", "test/y"), arrays, strict=True)))
