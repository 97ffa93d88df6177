"""Target tokens a second in fairseq-train, against its cmlm_transformer at equal settings."""

import json
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

import random_corpus
import reporting
import torch

from cmlm_plugin.modules.hardware import has_native_bf16


class Schedule(NamedTuple):
    size: str
    tokens: int  # in a batch
    batches: int  # in an update; Muon's cost comes once an update
    warm_up: int
    timed: int


SCHEDULES = {
    "cpu": [
        Schedule("tiny", 2048, 1, 20, 30),
        Schedule("base", 2048, 1, 2, 4),
        Schedule("base", 2048, 4, 1, 2),
    ],
    "cuda": [Schedule("tiny", 8192, 1, 400, 100), Schedule("base", 8192, 1, 400, 100)],
}
MUON, ADAM = "--optimizer muon", "--optimizer adam"


def entrants(device: str) -> dict[str, tuple[str, str]]:
    """The stock network comes first."""
    if device == "cuda":
        return {
            "stock, Adam, fp16": ("stock", f"{ADAM} --fp16"),
            "ours, Muon, bf16": ("ours", f"{MUON} --autocast-bf16"),
            "ours, Muon, bf16, graphs": ("ours", f"{MUON} --autocast-bf16 --cuda-graphs"),
        }
    found = {
        "stock, Adam": ("stock", f"{ADAM} --cpu"),
        "ours, Adam": ("ours", f"{ADAM} --cpu"),
        "ours, Muon": ("ours", f"{MUON} --cpu"),
    }
    if has_native_bf16(torch.device("cpu")):
        found["ours, Muon, bf16"] = ("ours", f"{MUON} --cpu --autocast-bf16")
    return found


def rate(network: str, flags: str, schedule: Schedule, out: Path) -> float:
    size, tokens, batches, warm_up, timed = schedule
    log = reporting.run(
        *("fairseq-train", random_corpus.binarised(out, size), "--save-dir", out / "unused"),
        f"{random_corpus.network_flags(network, size)} {flags} --dropout 0.1 --lr 1e-4",
        f"--max-tokens {tokens} --update-freq {batches} --max-update {warm_up + timed}",
        "--clip-norm 1 --no-save --log-format json --log-interval 1",
    )
    records = [json.loads(text) for text in re.findall(r"\| train_inner \| ({.*)", log)][-timed:]
    seconds = sum(float(record["wpb"]) / float(record["wps"]) for record in records)
    return sum(float(record["wpb"]) for record in records) / seconds


def main() -> None:
    args = reporting.parser(__doc__).parse_args()
    rows, systems = [], entrants(args.device)
    for schedule in SCHEDULES[args.device]:
        rates: dict[str, list[float]] = {name: [] for name in systems}
        for _ in range(args.rounds):
            for name, (network, flags) in systems.items():
                rates[name].append(rate(network, flags, schedule, args.out))
        stock = median(next(iter(rates.values())))
        rows += [
            {"size": schedule.size, "tokens an update": schedule.tokens * schedule.batches}
            | {"system": name, "tokens a second": median(own)}
            | {"times the stock rate": median(own) / stock, "rounds": own}
            for name, own in rates.items()
        ]
    reporting.report(args.out / f"training-{args.device}.json", args.device, rates=rows)


if __name__ == "__main__":
    main()
