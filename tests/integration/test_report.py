from html.parser import HTMLParser

import pytest
from commands import refusal, run
from sacrebleu import corpus_bleu, corpus_chrf

from cmlm_plugin.report.analysis import Run, fastest_within, length_buckets, repeated_share

MARKUP = '<script>alert("&amp;")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_figures_are_sacrebleus_and_the_users_text_stays_text(raw, model, tmp_path):
    sources, references = (
        [MARKUP, *(raw / f"test.{language}").read_text().splitlines()] for language in ("de", "en")
    )
    table, out = tmp_path / "<b>.tsv", tmp_path / "report.html"
    table.write_text("".join(f"{a}\t{b}\n" for a, b in zip(sources, references, strict=True)))
    command = ("cmlm report", model, table, "--iterations 1 3 --beam 1 2 --out", out)
    printed = run(*command).out

    rows = {tuple(line.split()[:2]): line.split()[2:] for line in printed.splitlines()[1:7]}
    ours = run(
        "cmlm translate --iterations 3 --beam 2", model, stdin="\n".join(sources)
    ).out.splitlines()
    expected = [f"{metric(ours, [references]).score:.1f}" for metric in (corpus_bleu, corpus_chrf)]
    assert rows["3", "2"][:2] == expected
    assert float(rows["3", "1"][3]) < float(rows["3", "2"][3]) < float(rows["3", "gold"][3]) == 100
    assert "BLEU: nrefs:1|case:mixed" in printed

    page = Page(out.read_text())
    names = [tag for tag, _ in page.tags]
    assert (page.text.count(MARKUP), names.count("svg")) == (2, 7)
    assert not {"script", "img", "b", "link"} & {*names}
    assert sum(attributes.get("class") == "masked" for _, attributes in page.tags) > 10
    assert "already exists" in refusal(*command)


def test_repeats_are_counted_within_sentences():
    assert repeated_share([[5, 5, 5, 6], [6, 7, 6, 6]]) == pytest.approx(100 * 3 / 8)


def test_length_buckets():
    assert length_buckets([9, 10, 45, 1, 19]) == {"1-9": [0, 3], "10-19": [1, 4], "40+": [2]}


def test_the_fastest_setting_within_a_loss_is_never_the_gold_length():
    figures = [(1, 20, 1), (2, 29.5, 2), (3, 29.8, 3), (4, 30, 4), (None, 35, 0.5)]
    runs = [Run(4, count, bleu, 0, 0, 0, ms, {}) for count, bleu, ms in figures]
    assert fastest_within(runs, 0.5) == (runs[1], runs[3])
    assert fastest_within(runs, 0) == (runs[3], runs[3])
