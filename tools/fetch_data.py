#!/usr/bin/env python
"""Download mnist, usps and pendigits from the LIBSVM collection, and write each as NAME.h5.

Each file gets train/X, train/y, test/X and test/y, with the published values and split. It needs scikit-learn.

    mnist      LeCun, Cortes and Burges; CC BY-SA 3.0
    usps       Le Cun et al. 1990, AT&T
    pendigits  Alpaydin and Alimoglu, UCI; CC BY 4.0

Example:
    python tools/fetch_data.py datasets
"""

import argparse
import bz2
import io
from pathlib import Path
from urllib.request import urlopen

import h5py
from sklearn.datasets import load_svmlight_file

COLLECTION = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"
# The files of the training and the test rows, the number of inputs, and their type.
SETS = {
    "mnist": ("mnist.bz2", "mnist.t.bz2", 784, "uint8"),
    "usps": ("usps.bz2", "usps.t.bz2", 256, "float64"),
    "pendigits": ("pendigits", "pendigits.t", 16, "uint8"),
}


def fetch(name: str, source: str, folder: Path) -> None:
    train, test, inputs, dtype = SETS[name]
    partial = folder / f"{name}.partial"
    with h5py.File(partial, "w") as file:
        for part, remote in (("train", train), ("test", test)):
            with urlopen(f"{source}/{remote}", timeout=120) as response:
                raw = response.read()
            text = bz2.decompress(raw) if remote.endswith(".bz2") else raw
            x, y = load_svmlight_file(io.BytesIO(text), n_features=inputs, zero_based=False)
            chunks = (min(len(y), 1024), inputs)
            file.create_dataset(f"{part}/X", data=x.astype(dtype).toarray(), chunks=chunks, compression="gzip")
            file[f"{part}/y"] = (y - y.min()).astype("uint8")  # usps counts its digits from 1
    partial.replace(folder / f"{name}.h5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--source", default=COLLECTION, help="a mirror, or file:///FOLDER for files downloaded by hand")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        try:
            if not (arguments.folder / f"{name}.h5").exists():
                fetch(name, arguments.source, arguments.folder)
        except OSError as error:
            (arguments.folder / f"{name}.partial").unlink(missing_ok=True)
            parser.exit(2, f"Cannot get {name} from {arguments.source}: {error}\n")
        print(arguments.folder / f"{name}.h5")


if __name__ == "__main__":
    main()
