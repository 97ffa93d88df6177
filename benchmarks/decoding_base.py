"""Decoding at base size with random weights. Every system is forced to the same output lengths."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import random_corpus
import reporting
import torch
from race import Batch, race
from random_corpus import NETWORKS, NEWS_LENGTHS, SIZES, SPECIAL_SYMBOLS, WORDS
from systems import EOS, System, ctranslate2_systems

from cmlm_plugin.modules.hardware import has_native_bf16

BATCH = 32
COMPARISONS = {
    "cpu": [
        ("ours int8, T=4 l=2", "CTranslate2 int8, beam 5"),
        ("ours int8, T=4 l=2", "CTranslate2 int8, greedy"),
        ("ours int8, T=4 l=2", "fairseq fp32, beam 5"),
        ("ours fp32, T=10 l=5", "stock CMLM fp32, T=10 l=5"),
    ],
    "cuda": [
        ("ours fp16, T=4 l=2", "fairseq fp16, beam 5"),
        ("ours fp16, T=4 l=2", "stock CMLM fp16, T=4 l=2"),
        ("ours fp16, T=10 l=5", "stock CMLM fp16, T=10 l=5"),
    ],
}


def random_checkpoint(network: str, data: Path, out: Path) -> Path:
    checkpoint = out / f"base-{network}" / "checkpoint_last.pt"
    if not checkpoint.exists():
        reporting.run(
            *("fairseq-train", data, random_corpus.network_flags(network, "base")),
            "--cpu --optimizer sgd --lr 1e-9 --max-update 1 --max-tokens 100 --num-workers 0",
            *("--no-epoch-checkpoints --no-save-optimizer-state --save-dir", checkpoint.parent),
        )
    return checkpoint


def entrants(data: Path, out: Path, device: str) -> list[System]:
    with ThreadPoolExecutor() as pool:
        ours, stock, transformer = pool.map(lambda one: random_checkpoint(one, data, out), NETWORKS)
    plain = "fp16" if device == "cuda" else "fp32"
    lower = ["int8"] * (device == "cpu") + ["bf16"] * has_native_bf16(torch.device(device))
    no_exits = "--iter-decode-force-max-iter"
    return [
        *(System("ours", ours, precision, 4, 2, no_exits) for precision in [*lower, plain]),
        System("ours", ours, plain, 10, 5, no_exits),
        System("stock CMLM", stock, plain, 4, 2),
        System("stock CMLM", stock, plain, 10, 5),
        System("fairseq", transformer, plain, beam=5),
        System("fairseq", transformer, plain, beam=1),
        *(ctranslate2_systems(transformer, data) if device == "cpu" else []),
    ]


def workloads() -> dict[int, list[Batch]]:
    """Single sentences of each length, and a batch each for the shorter and the longer half."""
    rng, words = random.Random(1), range(SPECIAL_SYMBOLS, WORDS["base"])

    def batch(size: int, lengths: list[tuple[int, int]]) -> Batch:
        source, target = (round(mean(side)) for side in zip(*lengths, strict=True))
        return Batch([[*rng.choices(words, k=source - 1), EOS] for _ in range(size)], target)

    return {
        1: [batch(1, [pair]) for pair in NEWS_LENGTHS],
        BATCH: [batch(BATCH, NEWS_LENGTHS[:4]), batch(BATCH, NEWS_LENGTHS[4:])],
    }


def operations(system: System, source: int, target: int) -> int:
    """In the matrix products that mask-predict cannot avoid, for one sentence."""
    layers, width, ffn, _ = SIZES["base"]
    square, feed_forward = width * width, 2 * width * ffn
    products = layers * ((source + 1) * (4 * square + feed_forward) + source * 2 * square)
    for length in range(target - system.beam // 2, target + (system.beam + 1) // 2):
        for left in range(system.passes, 0, -1):
            products += length * (layers * 6 * square + (layers - 1) * feed_forward)
            masked = max(1, length * left // system.passes)
            products += masked * (feed_forward + width * WORDS["base"])
    return 2 * products


def ceiling(precision: str) -> float:
    """The operations a millisecond of the fastest large product that we can find on this CPU."""
    from cmlm_plugin.modules.int8 import Int8Product, Levels
    from cmlm_plugin.modules.precision import PackedProduct

    x, weight = torch.randn(512, 2048), torch.randn(2048, 2048)
    if precision == "int8":
        int8, levels = Int8Product(weight, None), Levels(*x.shape)
        ways = [lambda: int8.unscaled(levels), lambda: int8.unscaled(x)]
    else:
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        packed = PackedProduct(weight, None, dtype=dtype)
        ways = [lambda: packed(x), lambda: x @ weight.T]  # type: ignore[list-item,return-value]
    seconds = []
    for way in ways * 20:
        start = time.perf_counter()
        way()
        seconds.append(time.perf_counter() - start)
    return 2 * x.numel() * len(weight) / min(seconds) / 1000


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of systems' names")
    args = parser.parse_args()
    data, batches = random_corpus.binarised(args.out, "base"), workloads()
    systems = entrants(data, args.out, args.device)
    systems = [system for system in systems if any(part in system.name for part in args.only)]
    results = race(systems, batches, data, args.device, args.rounds)

    times, floors = [], []
    for system in {system.name: system for system in systems}.values():
        own = results[system.name]
        for size, result in own.items():
            forced = [one.forced_length or 0 for one in batches[size] for _ in one.sources]
            for output, length in zip(result.outputs, forced, strict=True):
                assert abs(len(output) - length) <= (system.passes and system.beam // 2), system
        row: reporting.Row = {"system": system.name}
        row |= {f"ms, batch {size}": result.ms for size, result in own.items()}
        row |= {f"peak MB, batch {size}": result.peak_mb for size, result in own.items()}
        times.append(row | {"rounds": {size: result.rounds for size, result in own.items()}})
        if system.engine == "ours" and args.device == "cpu":
            rate = ceiling(system.precision)
            floor = mean(operations(system, *pair) for pair in NEWS_LENGTHS) / rate
            row = {"system": system.name, "ceiling, GOP/s": rate / 1e6, "floor, ms": floor}
            floors.append(row | {f"times it, batch {size}": own[size].ms / floor for size in own})
    ratios = [
        {"system": ours, "against": peer}
        | {f"times faster, batch {n}": results[peer][n].ms / results[ours][n].ms for n in batches}
        for ours, peer in COMPARISONS[args.device]
        if {ours, peer} <= results.keys()
    ]
    tables: dict[str, list[reporting.Row]] = {"times": times, "ratios": ratios, "floors": floors}
    path = args.out / f"decoding-base-{args.device}.json"
    reporting.report(path, args.device, **{name: rows for name, rows in tables.items() if rows})


if __name__ == "__main__":
    main()
