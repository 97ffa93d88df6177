"""Time mask-predict beside fairseq's cmlm_transformer, at base size in fp32 with random weights.

Both decode the same sources to the same lengths in the same number of passes. They take turns,
after a warm-up, and the median is reported.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import cmlm_plugin  # noqa: F401  (it registers the task and the architectures)

VOCAB_SIZE = 32_768
SYSTEMS = {
    "ours": "--task cmlm --arch cmlm_base",
    "stock": "--task translation_lev --arch cmlm_transformer",
}
Decode = Callable[[torch.Tensor], Any]


def build(flags: str, folder: Path) -> tuple[Any, Any]:
    words = [str(folder), "-s", "a", "-t", "b", "--share-all-embeddings", *flags.split()]
    args = options.parse_args_and_arch(options.get_training_parser(), words)
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    model = task.build_model(cfg.model)
    model.prepare_for_inference_(cfg)
    return task, model


def decoder(name: str, task: Any, model: Any, passes: int, candidates: int, length: int) -> Decode:
    """Both try `candidates` lengths around `length`."""
    flags = argparse.Namespace(iter_decode_force_max_iter=True, iter_decode_with_beam=candidates)
    if name == "ours":
        flags.iter_decode_max_iter, flags.beam = passes, candidates
        scores = -(torch.arange(1025) - length + 0.25).abs()
        model.encoder.length_head.forward = lambda states, _: scores.expand(len(states), -1)
    else:
        flags.iter_decode_max_iter = passes - 1  # it makes one more than it is asked for
        model.decoder.forward_length_prediction = lambda out, **_: torch.full((len(out),), length)
    generator = task.build_generator([model], flags)

    def decode(sources: torch.Tensor) -> Any:
        lengths = torch.full((len(sources),), sources.size(1))
        sample = {"net_input": {"src_tokens": sources, "src_lengths": lengths}}
        return task.inference_step(generator, [model], sample)

    return decode


def milliseconds_a_sentence(
    decoders: dict[str, Decode], batch: int, length: int, rounds: int
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in decoders}
    for _ in range(1 + rounds):
        sources = torch.randint(4, VOCAB_SIZE, (batch, length))
        for name, decode in decoders.items():
            start = time.perf_counter()
            decode(sources)
            times[name].append(1000 * (time.perf_counter() - start) / batch)
    return {name: round(statistics.median(values[1:]), 1) for name, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=28, help="tokens on each side")
    parser.add_argument("--out", type=Path, help="also write the results here, as JSON")
    args = parser.parse_args()

    torch.manual_seed(1)
    with tempfile.TemporaryDirectory() as folder:
        for language in "ab":
            words = "".join(f"w{index} 1\n" for index in range(4, VOCAB_SIZE))
            Path(folder, f"dict.{language}.txt").write_text(words)
        systems = {name: build(flags, Path(folder)) for name, flags in SYSTEMS.items()}

    machine = {
        "cpu": torch.cpu.get_capabilities()["cpu_name"],
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    print(
        machine, "\n\n| T | l | Batch | Ours, ms | Stock, ms | Times faster |\n" + "|---" * 6 + "|"
    )
    rows = []
    for (passes, candidates), batch in product([(4, 2), (10, 5)], [1, 32]):
        decoders = {
            name: decoder(name, task, model, passes, candidates, args.length)
            for name, (task, model) in systems.items()
        }
        times = milliseconds_a_sentence(
            decoders, batch, args.length, rounds=11 if batch == 1 else 3
        )
        row = {"T": passes, "l": candidates, "batch": batch, **times}
        rows.append(row | {"times_faster": round(times["stock"] / times["ours"], 2)})
        print("|", " | ".join(map(str, rows[-1].values())), "|", flush=True)
    if args.out:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_text(json.dumps({**machine, "length": args.length, "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
