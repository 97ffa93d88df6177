"""Show the sentence that changes in the most passes.

fairseq-generate ... --retain-iter-history | python show_refinement.py
"""

import re
import sys
from collections import defaultdict


def text(pieces: str) -> str:
    return pieces.replace(" ", "").replace("\u2581", " ").strip()


def main() -> None:
    sources = {}
    drafts = defaultdict(list)
    for line in sys.stdin:
        if found := re.match(r"([SE])-(\d+)(?:_\d+)?\t(.*)", line):
            kind, sentence, pieces = found.groups()
            if kind == "S":
                sources[sentence] = pieces
            else:
                drafts[sentence].append(pieces)
    chosen = max(drafts, key=lambda one: (len(set(drafts[one])), -len(sources[one])))
    print(f"source  {text(sources[chosen])}")
    for number, pieces in enumerate(drafts[chosen], start=1):
        print(f"pass {number:<3}{text(pieces)}")


if __name__ == "__main__":
    main()
