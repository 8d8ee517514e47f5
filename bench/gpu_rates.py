"""Measure what the planner assumes of the current GPU, and how its products really round."""

import argparse
import json
from functools import partial
from pathlib import Path

import cupy
import numpy as np

from xpca._backend import backend_named
from xpca._backend.link import LINK_BANDWIDTH
from xpca._bench import gpu

SUM_LENGTHS = (256, 1024, 4096, 16_384)


def rates(card, side):
    """Pairs of the assumed and the measured value, from matrices with this many rows."""
    device = gpu.current()
    seconds, assumed, found = device.best_seconds, card.rates, {}
    square = cupy.asarray(np.random.default_rng(0).standard_normal((side, side), np.float32))
    for dtype in ("float32", "float64"):
        operand = square.astype(dtype)
        flops = 2 * side**3 / seconds(partial(card.matmul, operand, operand))
        found[f"{dtype} flops"] = assumed.flops[dtype], flops
    tall = cupy.tile(square, (8, 1))
    column = cupy.ones((side, 1), "float32")
    found["bandwidth"] = assumed.bandwidth, tall.nbytes / seconds(lambda: card.matmul(tall, column))
    found["link bandwidth"] = LINK_BANDWIDTH, tall.nbytes / seconds(device.uploader(tall.nbytes))
    size = side // 2
    symmetric = (square + square.T)[:size, :size].astype("float64")
    eigh = seconds(lambda: cupy.linalg.eigh(symmetric))
    found["eigh seconds"] = assumed.eigh_seconds, eigh / size**3
    calls = seconds(lambda: [column + column for _ in range(100)])
    found["call seconds"] = assumed.call_seconds, calls / 100
    if product := card.low_precision:
        halves = square.astype("float16")[None]
        flops = 2 * side**3 / seconds(lambda: card.float16_matmul(halves, halves))
        found["float16 flops"] = product.flops, flops
        for width in (side // 16, side // 4):
            values = tall.reshape(-1, width)
            probes = square[:width, : product.n_probes].copy()
            whole = seconds(partial(product.block_sums, values, values[0], None, probes, 0))
            nominal = product.entry_seconds + width / product.flops
            found[f"pass seconds an entry, {width} columns"] = nominal, whole / values.size
    return {name: {"assumed": a, "measured": b} for name, (a, b) in found.items()}


def rounding(card):
    """The relative bias and spread of sums of positive terms, whose operands are exact."""
    multiply = {"float32": card.matmul}
    if card.has_tensor_cores:
        multiply["float16"] = card.float16_matmul
    found = {}
    for length in SUM_LENGTHS:
        values = np.random.default_rng(0).random((8, length, 64)).astype(np.float16)
        exact = values.mT.astype(float) @ values.astype(float)
        for dtype, product in multiply.items():
            stack = cupy.asarray(values, dtype)
            errors = product(stack.mT, stack).get() / exact - 1
            found[f"{dtype}, {length} terms"] = {"bias": errors.mean(), "spread": errors.std()}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="tiny inputs, whose times mean nothing"
    )
    parser.add_argument("--json", type=Path, help="a file for the results")
    arguments = parser.parse_args()
    card = backend_named("cuda")
    with card.active():
        tables = {
            "rates": rates(card, 256 if arguments.quick else 4096),
            "rounding": rounding(card),
        }
    agrees = card.low_precision is not None
    print(f"The float16 product is {'in use' if agrees else 'not in use'}.")
    for table in tables.values():
        for name, figures in table.items():
            print(f"{name:<40}", *(f"{key} {value:9.2e} " for key, value in figures.items()))
    if arguments.json:
        arguments.json.write_text(json.dumps({"float16 in use": agrees, **tables}, indent=1))
    if card.has_tensor_cores and not agrees:
        raise SystemExit("The card has tensor cores, but their product disagrees with float64.")


if __name__ == "__main__":
    main()
