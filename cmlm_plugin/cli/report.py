"""Measure a CMLM's quality and speed on a test set, as a table and as an HTML page."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cmlm_plugin.cli.arguments import add_model_arguments, load_translator, positive_int
from cmlm_plugin.data.text import read_pairs
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import SENTENCEPIECE_FILE, new_file
from cmlm_plugin.report.analysis import Analysis, Run, fastest_within
from cmlm_plugin.report.page import Table, page

EXAMPLES, EXAMPLE_PASSES = 5, 4


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "pairs", nargs="+", type=Path, metavar="FILE", help="a source and a target file, or one TSV"
    )
    parser.add_argument("--out", required=True, type=Path, help="the HTML file to create")
    numbers: dict[str, Any] = {"nargs": "+", "type": positive_int}
    parser.add_argument(
        "--iterations", **numbers, default=[1, 2, 4, 10], metavar="T", help="(default: 1 2 4 10)"
    )
    parser.add_argument(
        "--beam", **numbers, default=[1, 2, 3, 5], metavar="L", help="(default: 1 2 3 5)"
    )
    parser.add_argument(
        "--max-bleu-loss",
        type=float,
        default=0.5,
        metavar="X",
        help="name the fastest setting within this of the best (default: %(default)s)",
    )


def run(args: Namespace) -> None:
    if find_spec("matplotlib") is None:
        raise UsageError("the plots need matplotlib. Run: pip install matplotlib")
    if len(args.pairs) > 2:
        raise UsageError(f"give two aligned files or one TSV, not {len(args.pairs)} files.")
    if not args.max_bleu_loss >= 0:
        raise UsageError("--max-bleu-loss must be at least 0.")
    from cmlm_plugin.report.plots import plots

    with new_file(args.out) as out:
        pairs = list(read_pairs(args.pairs))
        if not (usable := [pair for pair in pairs if all(pair)]):
            raise UsageError(f"{args.pairs[0]} holds no pair with text on both sides.")
        # BLEU on BPE pieces would be far too high.
        join_bpe = not (args.folder / SENTENCEPIECE_FILE).exists()
        sources_cut, targets_cut = (
            any("@@" in line for line in side) for side in zip(*usable, strict=True)
        )
        if join_bpe and sources_cut and not targets_cut:
            raise UsageError("the references are not BPE text. Segment them as the sources are.")
        translator = load_translator(args, join_bpe=join_bpe)
        translator.require_cmlm("cmlm report")
        translator.encode(
            [source for source, _ in pairs], {}
        )  # names a long line by its own number
        analysis = Analysis(translator, usable)
        lengths = [*sorted({*args.beam}), None]
        settings = [(passes, count) for passes in sorted({*args.iterations}) for count in lengths]
        runs = [analysis.run(*one) for one in tqdm(settings, unit=" settings", disable=None)]

        fastest, best = fastest_within(runs, args.max_bleu_loss)
        skipped = len(pairs) - len(usable)
        notes = [
            f"Fastest within {args.max_bleu_loss:g} BLEU of the best ({best.bleu:.1f} at "
            f"{best.name}): --iterations {fastest.passes} --beam {fastest.candidates}, with "
            f"{fastest.bleu:.1f} BLEU in {fastest.ms / best.ms:.0%} of its time.",
            f"{len(usable):,} pairs from {args.pairs[0].name}"
            + (f", without {skipped:,} that have an empty side" if skipped else "")
            + f". Times are of one batched run in {args.decode_precision} on {translator.device}.",
            *(f"{name}: {signature}" for name, signature in analysis.signatures.items()),
        ]
        tables = _tables(runs, analysis)
        for rows in tables.values():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            print(*("  ".join(map(str.rjust, row, widths)) for row in rows), "", sep="\n")
        print(*notes, sep="\n")

        shown = usable[:: -(-len(usable) // EXAMPLES)]
        found = translator.nbest([source for source, _ in shown], iterations=EXAMPLE_PASSES)
        examples = [(*pair, first) for pair, (first,) in zip(shown, found, strict=True)]
        title = f"Mask-predict with {args.folder.resolve().name}"
        out.write_text(page(title, notes, tables, plots(runs), examples), encoding="utf-8")


def _tables(runs: Sequence[Run], analysis: Analysis) -> dict[str, Table]:
    settings = [["T", "l", "BLEU", "chrF", "repeats %", "length recall %", "ms a sentence"]]
    for run in runs:
        figures = [f"{value:.1f}" for value in (run.bleu, run.chrf, run.repeats, run.recall)]
        settings.append([str(run.passes), str(run.candidates or "gold"), *figures, f"{run.ms:.2f}"])
    widest = [run for run in runs if run.candidates == runs[-2].candidates]
    by_length = [["reference pieces", "sentences", *(run.name for run in widest)]]
    for name, own in analysis.buckets.items():
        by_length.append([name, f"{len(own):,}", *(f"{run.by_length[name]:.1f}" for run in widest)])
    return {"Every setting": settings, "BLEU by length": by_length}
