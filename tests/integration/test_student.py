"""A model trained with CTC, glancing and correction, through the real commands."""

from commands import OBJECTIVE, generate, interactive, refusal, run, train
from score_synthetic import score

import cmlm_plugin


def test_it_learns_and_every_interface_agrees(raw, data, sources, student):
    lines = run("cmlm translate --iterations 4 --beam 2", student, stdin=sources).out.splitlines()
    assert score(lines, raw / "test.answers")[0] > 80
    flags = "--iter-decode-max-iter 4 --beam 2"
    assert generate(data, student, flags, "--post-process sentencepiece").best("D") == lines
    assert interactive(student, flags, stdin=sources).best("D") == lines
    found = cmlm_plugin.load(student).nbest(sources.splitlines(), iterations=4, beam=2)
    assert [best.text for (best,) in found] == lines
    for (best,) in found:
        assert best.pieces.index("</s>") + 1 == len(best.confidences) < len(best.history[0].pieces)


def test_visible_slots_are_revised_unless_that_is_turned_off(sources, student):
    def revised(**options):
        found = cmlm_plugin.load(student).nbest(sources.splitlines(), iterations=2, **options)
        return any(
            before != after and not masked
            for first, second in (best.history for (best,) in found)
            for before, after, masked in zip(
                first.confidences, second.confidences, second.predicted, strict=True
            )
        )

    assert revised() and not revised(iter_decode_no_revision=True)


def test_what_needs_one_slot_a_token_is_refused(data, student, model):
    assert "--prefix-size does not work with a --ctc-stretch model" in generate(
        data, student, "--prefix-size 1", using=refusal
    )
    assert "without --ctc-stretch" in refusal("cmlm translate --fill", student)
    assert "never revises" in refusal("cmlm translate --iter-decode-no-revision", model)
    both = ["--path", f"{student / 'model.pt'}:{model / 'model.pt'}"]
    assert "same --ctc-stretch" in generate(data, student, both, using=refusal)


def test_a_run_does_not_resume_as_another_kind(data, student):
    error = train(data, student.parent / "checkpoints", "--max-update 301", using=refusal)
    assert "from a run of --task cmlm --ctc-stretch 1.5" in error


def test_cuda_graphs_are_refused(data, tmp_path):
    error = train(data, tmp_path, OBJECTIVE, "--cuda-graphs --max-update 1", using=refusal)
    assert "--cuda-graphs does not work with --ctc-stretch" in error


def test_the_trace_and_the_report_understand_slots(raw, sources, student, tmp_path):
    assert "·" in run("cmlm translate --trace", student, stdin=sources.splitlines()[0]).err
    pairs, flags = [raw / "test.de", raw / "test.en"], "--iterations 1 --beam 1 --out"
    table = run("cmlm report", student, pairs, flags, tmp_path / "report.html").out
    (gold,) = (row.split() for row in table.splitlines() if row.split()[:2] == ["1", "gold"])
    assert gold[5] == "100.0"  # its recall of the length
