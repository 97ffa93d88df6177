import math
import shutil
import subprocess
import sys

import pytest
from commands import attempt, generate, refusal, run

import cmlm_plugin
from cmlm_plugin.decoding.gap_filling import divisions

LINE, ENGLISH = "Der Hund sieht die Katze.", "The dog sees the cat."


@pytest.fixture(scope="module")
def translator(model, tmp_path_factory):
    return cmlm_plugin.load(str(shutil.copytree(model, tmp_path_factory.mktemp("x") / "moved")))


def test_strings_in_and_out(translator):
    assert translator.translate(LINE) == ENGLISH
    assert translator.translate(iter([LINE, "", "\ufeff" + LINE + "\r\n"])) == [
        ENGLISH,
        "",
        ENGLISH,
    ]
    assert translator.translate([]) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iteration": 4}, "iteration is not an option"),
        ({"nbest": 2}, "nbest is not an option"),
        ({"prefix_size": 2}, "only in fairseq-generate"),
        ({"gold_length": True}, "only in fairseq-generate"),
        ({"iterations": 2.5}, "whole number"),
        ({"iterations": 2, "iter_decode_max_iter": 7}, "once"),
        ({"beam": 0}, "at least 1"),
    ],
)
def test_bad_options_are_named(translator, options, message):
    with pytest.raises(cmlm_plugin.UsageError, match=message):
        translator.translate([LINE], **options)


def test_nbest_has_the_scores_and_drafts_that_fairseq_generate_prints(
    translator, data, model, sources
):
    printed = generate(data, model, "--iter-decode-max-iter 3 --nbest 2 --retain-iter-history")
    drafts, scores = printed.field("E"), printed.field("P")
    for number, found in enumerate(translator.nbest(sources.splitlines(), 2, iterations=3)):
        history = [draft for one in found for draft in one.history]
        assert [" ".join(p for p in one.pieces if p != "</s>") for one in history] == drafts[number]
        for one, row in zip(found, scores[number], strict=True):
            n = len(one.pieces)
            assert one.confidences == pytest.approx([2 ** float(x) for x in row.split()], abs=1e-3)
            assert one.score == pytest.approx(sum(map(math.log, one.confidences)) / n, abs=1e-4)
            first, second, _ = one.history
            least = sorted(range(n), key=first.confidences.__getitem__)[: n * 2 // 3]
            assert second.predicted == [place in least for place in range(n)]


def test_a_left_to_right_model_has_nbest_but_no_gaps(causal_model):
    translator = cmlm_plugin.load(causal_model)
    ((best, second),) = translator.nbest([LINE], 2)
    assert (best.text, best.history, best.score > second.score) == (
        translator.translate(LINE),
        [],
        True,
    )
    with pytest.raises(cmlm_plugin.UsageError, match="needs a CMLM"):
        translator.fill(LINE, "The <mask>")


def test_a_gap_takes_as_many_pieces_as_it_needs(translator):
    for partial in ("<mask> cat.", "The <mask> sees <mask>", "The dog sees the <mask>."):
        assert translator.fill(LINE, partial) == ENGLISH


def test_fixed_words_stay_even_when_they_are_wrong_or_unknown(translator):
    assert translator.fill(LINE, "The doctor <mask>").startswith("The doctor ")
    assert translator.fill(LINE, "The 犬 <mask>").startswith("The 犬 ")


def test_a_gap_never_grows_into_the_word_before_it(translator, monkeypatch):
    suffix = [translator.task.target_dictionary.index("s")]
    monkeypatch.setattr(cmlm_plugin.translator, "fill_gaps", lambda *arguments: [[suffix]])
    assert translator.fill(LINE, "The dog <mask>") == "The dog s"
    assert translator.fill(LINE, "The dog<mask>") == "The dogs"


def test_importing_leaves_the_callers_logging_and_tracebacks_alone():
    check = """import logging, sys, cmlm_plugin
print(logging.root.level, logging.root.handlers, sys.excepthook is sys.__excepthook__)"""
    assert subprocess.check_output([sys.executable, "-c", check]).split() == [b"30", b"[]", b"True"]


def test_divisions():
    assert divisions(4, 2) == [[1, 3], [2, 2], [3, 1]]
    assert divisions(3, 1) == [[3]]
    many = divisions(60, 20)
    assert len(many) == 32
    assert all(sum(one) == 60 and min(one) >= 1 and len(one) == 20 for one in many)


def test_translate_fills_line_by_line_and_names_a_bad_one(model):
    text = f"{LINE}\tThe <mask> cat.\n{LINE}\n\n{LINE}\tAs it is.\n{LINE} The <mask>\n{LINE}\n"
    result = attempt("cmlm translate --fill", model, stdin=text)
    assert result.out.splitlines() == [ENGLISH, ENGLISH, "", "As it is."]
    assert "error: line 5 needs a tab" in result.err


def test_trace_shows_each_pass_beside_the_same_output(model, causal_model):
    result = run("cmlm translate --trace --iterations 2", model, stdin=LINE)
    first, last = result.err.splitlines()
    assert (result.out, last) == (ENGLISH + "\n", f"pass 2  {ENGLISH} </s>")
    assert first.count("[") == 3  # half of its seven pieces
    assert "--trace needs a CMLM" in refusal("cmlm translate --trace", causal_model)
