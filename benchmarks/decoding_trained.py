"""Speed and BLEU of trained Multi30k models, as a table and a plot."""

from pathlib import Path
from typing import Any

import reporting
import torch
from fairseq.data import Dictionary
from race import Batch, race
from sacrebleu import corpus_bleu
from systems import System, ctranslate2_systems

from cmlm_plugin.data import subwords
from cmlm_plugin.data.text import read_lines
from cmlm_plugin.folders import MODEL_FILE
from cmlm_plugin.modules.hardware import has_native_bf16

BATCH = 32
EVERY = 16  # single sentences are timed on this share of the test set, spread over the lengths
BETTER = "--iter-decode-repeats-first --length-prob-weight 0.5"
SHORTCUTS = f"{BETTER} --iter-decode-threshold 0.5 --iter-decode-prune 0.075"


def entrants(ours: Path, peers: Path, data: Path) -> list[System]:
    stock, transformer = (peers / name / "checkpoint_last.pt" for name in ("stock", "transformer"))
    precisions = ["fp32", "int8"] + ["bf16"] * has_native_bf16(torch.device("cpu"))
    settings: list[Any] = [(1, 2), (4, 2), (10, 5, SHORTCUTS, "shortcuts"), (10, 5)]
    return [
        *(System("ours", ours, precision, *one) for precision in precisions for one in settings),
        System("ours", ours, "fp32", 10, 5, BETTER, "better"),
        *(System("stock CMLM", stock, "fp32", *one) for one in [(4, 2), (10, 5)]),
        *(System("fairseq", transformer, beam=beam) for beam in (1, 5)),
        *ctranslate2_systems(transformer, data),
    ]


def plot(rows: list[reporting.Row], path: Path) -> None:
    from matplotlib import figure, rcParams, ticker

    rcParams["svg.fonttype"] = "none"
    drawing = figure.Figure(figsize=(10, 4), layout="constrained")
    families = dict.fromkeys(row["system"].split(",")[0] for row in rows)
    for axes, size in zip(drawing.subplots(1, 2, sharey=True), (1, BATCH), strict=True):
        for family in families:
            own = [row for row in rows if row["system"].startswith(family + ",")]
            points = sorted((row[f"ms, batch {size}"], row["BLEU"], row["system"]) for row in own)
            axes.plot(*list(zip(*points, strict=True))[:2], "o-", label=family)
            for ms, bleu, name in points if family != "ours int8" else []:
                label = name.rpartition(", ")[2]
                offset = (4, -10) if "T=" in label else (-30, 4)
                axes.annotate(label, (ms, bleu), offset, textcoords="offset points", size=8)
        axes.set(xscale="log", xlabel=f"ms a sentence, batch {size}", xmargin=0.15, ymargin=0.08)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.grid(alpha=0.3)
    drawing.axes[0].set_ylabel("BLEU")
    drawing.legend(
        *drawing.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5
    )
    drawing.savefig(path)


def main() -> None:
    parser = reporting.parser(__doc__, device=False)
    parser.add_argument("--run", type=Path, default="runs/multi30k", help="of make multi30k")
    args = parser.parse_args()
    data = args.run / "data"
    dictionary = Dictionary.load(str(data / "dict.en.txt"))
    segment = subwords.segmenter(data)
    pairs = [
        ([*map(dictionary.index, segment(line)), dictionary.eos()], right)
        for line, right in zip(
            read_lines(args.run / "sources.de"), read_lines(args.run / "references.en"), strict=True
        )
    ]
    sources, references = zip(*sorted(pairs, key=lambda pair: len(pair[0])), strict=True)
    workloads = {
        1: [Batch([source]) for source in sources[EVERY // 2 :: EVERY]],
        BATCH: [Batch([*sources[i : i + BATCH]]) for i in range(0, len(sources), BATCH)],
    }
    systems = entrants(args.run / "model" / MODEL_FILE, args.out, data)
    rows: list[reporting.Row] = []
    for name, own in race(systems, workloads, data, "cpu", args.rounds).items():
        texts = [dictionary.string(ids, "sentencepiece") for ids in own[BATCH].outputs]
        rows.append(
            {"system": name, "BLEU": corpus_bleu(texts, [references]).score}
            | {f"ms, batch {size}": result.ms for size, result in own.items()}
            | {"peak MB": own[BATCH].peak_mb, "rounds": [one.rounds for one in own.values()]}
        )
    reporting.report(args.out / "decoding-trained.json", "cpu", times=rows)
    plot([row for row in rows if "better" not in row["system"]], args.out / "speed-quality.svg")


if __name__ == "__main__":
    main()
