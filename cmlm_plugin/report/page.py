"""The report as one HTML page that needs no other file. All text goes through `escape`."""

from collections.abc import Sequence
from html import escape

from cmlm_plugin.report.trace import masked_next, readable
from cmlm_plugin.translator import Translation

Table = list[list[str]]  # the first row is the heading
Example = tuple[str, str, Translation]  # with its source and reference

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 82rem; margin: 2rem auto; padding: 0 1rem;
       color: #1c1c1c; background: white; overflow-wrap: anywhere }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); gap: 1rem }
.plots svg { width: 100%; height: auto }
.wide { overflow-x: auto }
table { border-collapse: collapse; margin-bottom: 1.5rem }
th, td { padding: 0.15rem 0.7rem; text-align: left; vertical-align: top }
th { white-space: nowrap }
.figures td, .figures th { text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
.passes th { color: #666; font-weight: normal }
.passes span { border-radius: 3px; padding: 1px 0 }
.masked { text-decoration: underline 2px; text-underline-offset: 4px }
"""


def _table(rows: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = row(rows[0], "th") + "".join(row(cells, "td") for cells in rows[1:])
    return f'<div class="wide"><table class="figures">{body}</table></div>'


def _piece(piece: str, confidence: float, masked: bool) -> str:
    word, mark = piece.strip(), ' class="masked"' * masked
    shade = f"background: rgb(255 140 0 / {0.8 * (1 - confidence):.2f})"
    span = f'<span{mark} style="{shade}" title="{confidence:.0%}">{escape(word)}</span>'
    return piece.removesuffix(word) + span


def _example(source: str, reference: str, translation: Translation) -> str:
    rows = {"source": escape(source)}
    for step, draft in enumerate(translation.history):
        cells = readable(draft.pieces), draft.confidences, masked_next(translation.history, step)
        rows[f"pass {step + 1}"] = "".join(map(_piece, *cells))
    rows["reference"] = escape(reference)
    body = "".join(
        f'<tr><th>{name}</th><td dir="auto">{html}</td></tr>' for name, html in rows.items()
    )
    return f'<table class="passes">{body}</table>'


def page(
    title: str,
    notes: Sequence[str],
    tables: dict[str, Table],
    plots: Sequence[str],
    examples: Sequence[Example],
) -> str:
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>",
            *(f"<p>{escape(note)}</p>" for note in notes),
            f'<div class="plots">{"".join(plots)}</div>',
            "<h2>Pass by pass</h2><p>The darker a piece, the less confident the model is. An "
            '<span class="masked">underlined</span> piece is masked again for the next pass.</p>',
            *(_example(*example) for example in examples),
            *(f"<h2>{escape(name)}</h2>{_table(rows)}" for name, rows in tables.items()),
            "</html>\n",
        ]
    )
