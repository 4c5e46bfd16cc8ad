"""The yardstick: the best rate of a large dgemm on all cores."""

import json
import timeit

import numpy as np
from threadpoolctl import threadpool_info

if __name__ == "__main__":
    a, b, out = np.random.default_rng(0).random((3, 3000, 3000))
    seconds = min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=5))
    blas = threadpool_info()[0]
    kernel = f"{blas['internal_api']} {blas['version']} {blas.get('architecture')}, {blas['num_threads']} threads"
    print(json.dumps({"rate": 2 * len(a) ** 3 / seconds, "kernel": kernel}))
