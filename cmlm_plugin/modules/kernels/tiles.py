"""Products and transposes of small matrices in LLVM's vectors. Loops take thrice as long."""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from cmlm_plugin.modules.kernels.compiling import Floats, serial, use_widest_vectors

# A tile's sums fill twelve registers.
TILE_ROWS, TILE_COLUMNS = 6, 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16
BLOCK = 8


def _floats(count: int) -> Any:
    return ir.VectorType(ir.FloatType(), count)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second, order)


def _addressing(context: Any, builder: Any, kind: Any, matrix: Any) -> Any:
    matrix = context.make_array(kind)(context, builder, matrix)

    def address(row: Any, column: Any, pointee: Any) -> Any:
        start = builder.mul(row, builder.extract_value(matrix.shape, 1))
        element = builder.gep(matrix.data, [builder.add(start, column)])
        return builder.bitcast(element, pointee.as_pointer())

    return address


@intrinsic
def _multiply_tile(
    _: Any, out: Any, left: Any, right: Any, top: Any, column: Any, depth: Any
) -> Any:
    """The tile of `out = left[:, :depth] @ right[:depth]` that starts at (top, column)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, left, right = (
            _addressing(context, builder, signature.args[i], arguments[i]) for i in range(3)
        )
        top, column, depth = arguments[3:]
        vector, rows = (
            _floats(TILE_COLUMNS),
            [builder.add(top, top.type(row)) for row in range(TILE_ROWS)],
        )
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            lanes = builder.load(right(loop.index, column, vector), align=4)
            for row, total in zip(rows, sums, strict=True):
                factor = builder.load(left(row, loop.index, _floats(1)), align=4)
                factor = _shuffle(builder, factor, factor, [0] * TILE_COLUMNS)
                term = builder.fmul(factor, lanes, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), out(row, column, vector), align=4)

    return numba.void(out, left, right, numba.intp, numba.intp, numba.intp), generate


@intrinsic
def _transpose_block(_: Any, out: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The square of `matrix` that starts at (row, column), into `out` at (column, row)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, matrix = (
            _addressing(context, builder, signature.args[i], arguments[i]) for i in range(2)
        )
        row, column = arguments[2:]
        vector, steps, half = _floats(BLOCK), [row.type(i) for i in range(BLOCK)], BLOCK // 2
        lines = [builder.load(matrix(builder.add(row, i), column, vector), align=4) for i in steps]
        woven = [lane + side for lane in range(BLOCK) for side in (0, BLOCK)]
        for _ in range(half.bit_length()):  # each perfect shuffle moves one bit of the index
            lines = [
                _shuffle(builder, lines[i], lines[i + half], lanes)
                for i in range(half)
                for lanes in (woven[:BLOCK], woven[BLOCK:])
            ]
        for i, line in zip(steps, lines, strict=True):
            builder.store(line, out(builder.add(column, i), row, vector), align=4)

    return numba.void(out, matrix, numba.intp, numba.intp), generate


@serial
def scratch(rows: int, columns: int) -> Floats:
    """Room for a matrix, with the margins that whole tiles and blocks reach into."""
    return np.zeros((rows + BLOCK - 1, columns + -columns % TILE_COLUMNS), np.float32)


@serial
def multiply(out: Floats, left: Floats, right: Floats, rows: int, depth: int) -> Floats:
    use_widest_vectors()
    for top in range(0, rows, TILE_ROWS):
        for column in range(0, out.shape[1], TILE_COLUMNS):
            _multiply_tile(out, left, right, top, column, depth)
    return out


@serial
def transpose(out: Floats, matrix: Floats, rows: int, columns: int) -> Floats:
    for row in range(0, rows, BLOCK):
        for column in range(0, columns, BLOCK):
            _transpose_block(out, matrix, row, column)
    return out
