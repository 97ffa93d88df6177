"""Score translations of the synthetic corpus: python score_synthetic.py ANSWERS < translations"""

import sys
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from sacrebleu import corpus_bleu


def score(translations: Sequence[str], answers_file: Path) -> tuple[float, float]:
    """BLEU against every right translation, and the percentage that are wholly right."""
    answers = [line.split("\t") for line in answers_file.read_text(encoding="utf-8").splitlines()]
    right = sum(text in choices for text, choices in zip(translations, answers, strict=True))
    bleu = corpus_bleu(translations, list(zip_longest(*answers)))
    return bleu.score, 100 * right / len(answers)


if __name__ == "__main__":
    bleu, right = score(sys.stdin.read().splitlines(), Path(sys.argv[1]))
    print(f"BLEU {bleu:5.1f}   wholly right {right:3.0f}%")
