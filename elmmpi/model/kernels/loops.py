"""The programs of the compiled kernels. Each value of H is multiplied and activated without leaving its register.

They work on tiles of `TILE_ROWS` items by a few vectors. What lies along the vectors comes `packed`: cut into blocks
as wide as a tile, which stand below each other.
"""

from collections.abc import Sequence

import numpy as np

from elmmpi.model.activations import ACTIVATIONS, RULE_CONDITIONS
from elmmpi.model.kernels.simd import Code, Matrix, Processor, Value

TILE_ROWS = 6


def lanes_of(processor: Processor, dtype: type) -> int:
    return processor.vector_bytes // np.dtype(dtype).itemsize


def tile_width(processor: Processor, dtype: type) -> int:
    """A tile takes three quarters of the registers."""
    return lanes_of(processor, dtype) * processor.registers // 8


def _tile(
    activation: str,
    items: Matrix,
    rows: Sequence[Value],
    packed: Matrix,
    block: Value,
    depth: Value,
    first: list[Value],
) -> list[Value]:
    """g(first + items·packed), for those rows and that block.

    A distance in another norm than 2 is no product. It is taken over all terms but the last, which is its factor.
    """
    function, width = ACTIVATIONS[activation], first[0].width
    sums, start = [block.code.variable(value) for value in first], block * depth
    for k in block.code.range(depth if function.is_of_products else depth - 1):
        line = packed.vector(start + k, 0, width)
        for row, total in zip(rows, sums, strict=True):
            item = items[row, k].spread(width)
            if function.is_of_products:
                total.value += item * line
            elif function.norm == 1:
                total.value += abs(item - line)
            else:
                total.value = total.value.at_least(abs(item - line))
    if not function.is_of_products:
        line = packed.vector(start + depth - 1, 0, width)
        for row, total in zip(rows, sums, strict=True):
            total.value *= total.value * items[row, depth - 1].spread(width) * line
    return [function.simd(total.value) for total in sums]


def _rows_from(top: Value, items: Matrix) -> list[Value]:
    """Beyond the end, the last one is repeated."""
    return [(top + row).at_most(items.rows - 1) for row in range(TILE_ROWS)]


def outputs(code: Code, activation: str, dtype: type, adds: bool, items_are_rows: bool) -> None:
    """out ← scale·(g(items·packed) − shift), where `out` joins the product if it `adds`. It has whole blocks.

    The items are rows of data, whose `own` values are the scale, or neurons, whose own are the shift. The other of
    the two lies `along` the vectors.
    """
    items, packed, out, own, along = (code.matrix(name, dtype) for name in ("items", "packed", "out", "own", "along"))
    width = tile_width(code.processor, dtype)
    for top in code.range(items.rows, TILE_ROWS):
        rows = _rows_from(top, items)
        for left in code.range(out.columns, width):
            first = [out.vector(row, left, width) if adds else code.zeros(dtype, width) for row in rows]
            tile = _tile(activation, items, rows, packed, left // width, items.columns, first)
            for row, h in zip(rows, tile, strict=True):
                if items_are_rows:
                    out[row, left] = (h - along.vector(0, left, width)) * own[0, row].spread(width)
                else:
                    out[row, left] = (h - own[0, row].spread(width)) * along.vector(0, left, width)


def rules(code: Code, dtype: type) -> None:
    """out ← scale·(H − shift), with the vectors along the rows of data. All have whole blocks of those.

    `signed` has the columns of z and then those of −z, each as a row. A row of `rules` has the rows of `signed` that
    its conditions test, their bounds, its height and its shift.
    """
    signed, given, out, scale = (code.matrix(name, dtype) for name in ("signed", "rules", "out", "scale"))
    width = tile_width(code.processor, dtype)
    for rule in code.range(given.rows):
        tested = [given[rule, at].as_index() for at in range(RULE_CONDITIONS)]
        *bounds, height, shift = (given[rule, RULE_CONDITIONS + at].spread(width) for at in range(RULE_CONDITIONS + 2))
        for left in code.range(out.columns, width):
            h = height
            for row, bound in zip(tested, bounds, strict=True):
                h = signed.vector(row, left, width).where_above(bound, h)
            out[rule, left] = (h - shift) * scale.vector(0, left, width)


def passing(code: Code, activations: tuple[str, ...], dtype: type, goes_back: bool) -> None:
    """scores ← H·vectors and, if it `goes_back`, gradient += Hᵀ·weight·(y − scores), a piece of the rows at a time.

    Each activation has its own packed weights, vectors and gradient, and room for the piece's h. `partial` has a vector
    for each target and each row of a piece, whose lanes add up to the score.
    """
    inputs, partial, scores = code.matrix("inputs", dtype), code.matrix("partial", dtype), code.matrix("scores", float)
    lanes, width = lanes_of(code.processor, dtype), tile_width(code.processor, dtype)
    targets, height = scores.columns, partial.rows // scores.columns

    def forward(activation: str, first: Value, count: Value) -> None:
        weights, vectors = code.matrix(f"{activation} weights", dtype), code.matrix(f"{activation} vectors", dtype)
        blocks, zeros = vectors.rows // targets, [code.zeros(dtype, width)] * TILE_ROWS
        depth = weights.rows // blocks
        for block in code.range(blocks):
            for top in code.range(count, TILE_ROWS):
                tile = _tile(activation, inputs, _rows_from(first + top, inputs), weights, block, depth, zeros)
                for row, h in enumerate(tile if goes_back else ()):
                    code.matrix(f"{activation} h", dtype)[block * height + top + row, 0] = h
                for target in code.range(targets):
                    line = vectors.vector(block * targets + target, 0, width).split(lanes)
                    for row, h in enumerate(tile):
                        terms = (a * b for a, b in zip(h.split(lanes), line, strict=True))
                        place = target * height + top + row
                        partial[place, 0] = sum(terms, partial.vector(place, 0, lanes))

    def backward(activation: str, residuals: Matrix, count: Value) -> None:
        h, gradient = code.matrix(f"{activation} h", dtype), code.matrix(f"{activation} gradient", float)
        for block in code.range(gradient.rows // targets):
            for target in code.range(targets):
                total, place = code.variable(code.zeros(dtype, width)), block * targets + target
                for row in code.range(count):
                    total.value += residuals[target, row].spread(width) * h.vector(block * height + row, 0, width)
                gradient[place, 0] = gradient.vector(place, 0, width) + total.value.astype(float)

    for piece in code.range((inputs.rows + height - 1) // height):
        first, count = piece * height, (inputs.rows - piece * height).at_most(height)
        for place in code.range(partial.rows):
            partial[place, 0] = code.zeros(dtype, lanes)
        for activation in activations:
            forward(activation, first, count)
        for target in code.range(targets):
            for row in code.range(count):
                scores[first + row, target] = partial.vector(target * height + row, 0, lanes).astype(float).total()
                if goes_back:
                    error = code.matrix("y", float)[first + row, target] - scores[first + row, target]
                    residual = code.matrix("weight", float)[first + row, 0] * error
                    code.matrix("residuals", dtype)[target, row] = residual.astype(dtype)
        for activation in activations if goes_back else ():
            backward(activation, code.matrix("residuals", dtype), count)
