"""Each command's seconds from start to exit, on few and many lines of any parallel text."""

import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import reporting

from cmlm_plugin.data.text import read_pairs
from cmlm_plugin.folders import MODEL_FILE, SENTENCEPIECE_FILE


def commands(model: Path, scratch: Path, precision: str) -> dict[str, list[object]]:
    pieces, data, text = model / SENTENCEPIECE_FILE, scratch / "data", scratch / "text"
    fairseq = "--user-dir cmlm_plugin --task cmlm --iter-decode-max-iter 4 --beam 2 --cpu --path"
    decoding = [*fairseq.split(), model / MODEL_FILE, "--decode-precision", precision]
    return {
        "cmlm prepare": [
            *("cmlm", "prepare", "-s", "de", "-t", "en", "--sentencepiece-model", pieces),
            *("--test", f"{text}.de", f"{text}.en", "--out", data),
        ],
        "cmlm translate": [
            *("cmlm", "translate", model, "--iterations", 4, "--beam", 2, "--cpu"),
            *("--decode-precision", precision),
        ],
        "fairseq-generate": ["fairseq-generate", data, *decoding, "--post-process=sentencepiece"],
        "fairseq-interactive": [
            *("fairseq-interactive", model, *decoding),
            *("--bpe", "sentencepiece", "--sentencepiece-model", pieces),
        ],
    }


def main() -> None:
    parser = reporting.parser(__doc__, device=False, rounds=False)
    parser.add_argument("model", type=Path, help="a German-English model folder")
    parser.add_argument("pairs", type=Path, nargs="+", help="two aligned files or one TSV")
    parser.add_argument("--lines", type=int, nargs="+", default=[10, 10_000])
    parser.add_argument("--precision", default="fp32")
    args = parser.parse_args()
    rows: dict[str, reporting.Row] = {}
    for count in args.lines:
        pairs = list(itertools.islice(itertools.cycle(read_pairs(args.pairs)), count))
        with tempfile.TemporaryDirectory() as scratch:
            for language, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
                Path(scratch, f"text.{language}").write_text("\n".join(lines) + "\n", "utf-8")
            for name, command in commands(args.model, Path(scratch), args.precision).items():
                text, start = Path(scratch, "text.de").read_bytes(), time.perf_counter()
                subprocess.run([*map(str, command)], input=text, capture_output=True, check=True)
                row = rows.setdefault(name, {"command": name})
                row[f"seconds, {count} lines"] = time.perf_counter() - start
    reporting.report(args.out / "interfaces.json", "cpu", times=list(rows.values()))


if __name__ == "__main__":
    main()
