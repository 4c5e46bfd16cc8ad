"""A small table of numbers and words, as plain text."""

import numpy as np

ROWS = [[1.5 * row - 4, ["café", "tea"][row % 3 == 1], 1000 + 7 * row % 11, "ab"[row % 2]] for row in range(24)]
HEADER = "size,drink,count,label\n"
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
TEXT = HEADER + BODY
EXPECTED = np.array([[size, drink == "café", drink == "tea", count] for size, drink, count, _ in ROWS])
GERMAN = TEXT.replace(",", ";").replace(".", ",")
