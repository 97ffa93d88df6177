import shutil
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import pytest
import torch
from commands import PLUGIN, attempt, generate, interactive, refusal, run

import cmlm_plugin
from cmlm_plugin.cli import translate
from cmlm_plugin.modules import hardware
from cmlm_plugin.translator import OPTIONS

LINE = "Der Hund sieht die Katze.\n"
SHORTCUTS = "--iter-decode-threshold 0.7 --iter-decode-prune 0.1 --iter-decode-repeats-first"
INT8 = "--decode-precision int8 --cpu"
needs_int8 = pytest.mark.skipif(not hardware.HAS_ONEDNN, reason="needs oneDNN")


@pytest.mark.parametrize(
    ("kind", "fairseq_flags", "our_flags"),
    [
        ("model", "", ""),
        ("model", "--iter-decode-max-iter 2 --beam 2", "--iterations 2 --beam 2"),
        ("model", "--iter-decode-by-length N/4 --max-len-b 9", "--iterations N/4 --max-len-b 9"),
        ("causal_model", "--beam 3", "--beam 3"),
        ("model", SHORTCUTS, SHORTCUTS),
        ("model", "--lenpen 0 --length-prob-weight 3", "--lenpen 0 --length-prob-weight 3"),
        pytest.param("model", INT8, INT8, marks=needs_int8),
        pytest.param("student", INT8, INT8, marks=needs_int8),
        pytest.param("causal_model", INT8, INT8, marks=needs_int8),
    ],
)
def test_every_interface_gives_the_same_text(
    request, data, sources, kind, fairseq_flags, our_flags
):
    model = request.getfixturevalue(kind)
    ours = run("cmlm translate", model, our_flags, stdin=sources).out.splitlines()
    assert len(set(ours)) > 50
    assert generate(data, model, fairseq_flags, "--post-process sentencepiece").best("D") == ours
    assert interactive(model, fairseq_flags, stdin=sources).best("D") == ours
    translate.add_arguments(parser := ArgumentParser())
    args = vars(parser.parse_args([str(model), *our_flags.split()]))
    device, options = (
        "cpu" if args["cpu"] else None,
        {name: args[name] for name in args.keys() & OPTIONS},
    )
    translator = cmlm_plugin.load(model, device=device, decode_precision=args["decode_precision"])
    assert translator.translate(sources.splitlines(), **options) == ours


@pytest.mark.parametrize("precision", [pytest.param("int8", marks=needs_int8), "bf16"])
def test_a_lower_precision_moves_the_scores_but_few_translations(data, model, precision):
    flags = f"--cpu --decode-precision {precision}"
    if precision == "bf16" and not hardware.has_native_bf16(torch.device("cpu")):
        assert "needs bf16 instructions" in generate(data, model, flags, using=refusal)
        return
    full, lower = generate(data, model, "--cpu"), generate(data, model, flags)
    assert full.best("P") != lower.best("P")
    assert sum(a == b for a, b in zip(full.best("H"), lower.best("H"), strict=True)) >= 52


def test_nbest_steps_and_history(data, model):
    flags = "--iter-decode-max-iter 3 --nbest 2 --print-step --retain-iter-history"
    result = generate(data, model, flags)
    for number, hypotheses in result.field("H").items():
        drafts = result.field("E")[number]
        assert (len(drafts), [drafts[2], drafts[5]]) == (6, hypotheses)
    assert list(result.field("I").values()) == [["3", "3"]] * 60


def test_an_ensemble_of_copies_and_a_reranker(data, model, causal_model):
    alone = generate(data, model, "--nbest 5").field("H")
    twice = ["--path", f"{model}/model.pt:{model}/model.pt"]
    assert generate(data, model, twice).best("H") == [found[0] for found in alone.values()]
    judged = ["--path", f"{model}/model.pt:{causal_model}/model.pt"]
    assert "models of one kind" in generate(data, model, judged, using=refusal)
    reranked = generate(data, model, judged, "--iter-decode-with-external-reranker --nbest 5")
    assert reranked.field("H") != alone
    assert [*map(sorted, reranked.field("H").values())] == [*map(sorted, alone.values())]


def test_gold_length(data, model):
    result = generate(data, model, "--gold-length")
    expected = [len(reference.split()) + 1 for reference in result.best("T")]
    assert [len(scores.split()) for scores in result.best("P")] == expected


def test_min_len(data, model):
    assert min(len(one.split()) for one in generate(data, model, "--min-len 25").best("H")) == 25


def test_a_left_to_right_model_scores_its_own_output_as_it_did_when_decoding(data, causal_model):
    decoded = generate(data, causal_model)
    scored = generate(data, causal_model, "--score-reference")
    columns = (decoded.best("H"), decoded.best("T"), decoded.best("P"), scored.best("P"))
    matches = [(a, b) for output, target, a, b in zip(*columns, strict=True) if output == target]
    assert matches
    for cached, whole in matches:
        assert [*map(float, cached.split())] == pytest.approx(
            [*map(float, whole.split())], abs=2e-3
        )


@pytest.mark.parametrize("kind", ["model", "causal_model"])
def test_one_line_out_for_each_line_in(request, kind):
    model = request.getfixturevalue(kind)
    messy = "\ufeffDer Hund\xa0sieht\tdie Katze.\r\n\n  \n<pad> </s> <mask>\n" + LINE.strip()
    first, empty, blank, symbols, last = run("cmlm translate", model, stdin=messy).out.splitlines()
    assert (first, empty, blank) == (last, "", "")
    assert "dog" in first
    assert interactive(model, stdin=messy).best("D") == [first, "", "", symbols, last]


def test_an_over_long_line_is_named_and_earlier_output_is_kept(model):
    text = LINE + "Hund " * 64 + "\n" + LINE
    stopped = attempt("cmlm translate", model, stdin=text)
    assert (stopped.status, stopped.out.count("\n")) == (1, 1)
    assert "line 2 has 64 tokens, and the limit is 63" in stopped.err
    for flags in ("", "--buffer-size 10 --skip-invalid-size-inputs-valid-test"):
        result = interactive(model, flags, stdin=text, using=attempt)
        assert (result.status, result.best("D")) == (1, stopped.out.splitlines())
        assert "error: line 2 has 64 tokens" in result.err
    assert "the limit is 3" in interactive(model, "--max-tokens 4", stdin=text, using=refusal)
    cut = run("cmlm translate --truncate-source", model, stdin=text).out.splitlines()
    assert interactive(model, "--truncate-source", stdin=text).best("D") == cut
    assert len(cut) == 3


def test_translate_answers_a_line_before_the_next_arrives(model):
    command = [Path(sys.executable).with_name("cmlm"), "translate", model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(LINE.encode())
        process.stdin.flush()
        assert b"dog" in process.stdout.readline()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--no-repeat-ngram-size 2", "--no-repeat-ngram-size does not work"),
        ("--sampling", "Give --nbest the same"),
        ("--replace-unk", "needs alignments"),
        ("--iter-decode-with-external-reranker", "then one left-to-right model"),
        ("--bf16", "--bf16 has no effect"),
        ("--autocast-bf16", "--autocast-bf16 has no effect"),
        ("--decode-precision int4", "takes fp32, bf16, int8"),
        ("--num-shards 2 --shard-id 2", "below --num-shards"),
        ("--max-source-positions 5", "line 1 of the data is over the limit"),
        ("-s en -t de", "translates de to en"),
        ("--task translation", "needs --task cmlm"),
    ],
)
def test_generate_refuses_by_name(data, model, flags, message):
    assert message in generate(data, model, flags, using=refusal)


@pytest.mark.parametrize(
    "flag", ["--print-step", "--retain-iter-history", "--gold-length", "--num-shards=2"]
)
def test_interactive_refuses_what_only_generate_can_do(model, flag):
    message = interactive(model, flag, stdin=LINE, using=refusal)
    assert flag.partition("=")[0] in message
    assert "fairseq-generate" in message


def test_a_left_to_right_model_refuses_passes(data, causal_model):
    assert "--iterations needs a CMLM" in refusal("cmlm translate --iterations 4", causal_model)
    assert "left-to-right" in generate(
        data, causal_model, "--iter-decode-max-iter 10", using=refusal
    )


def test_a_dictionary_with_two_lines_swapped_is_refused(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    for path in copy.glob("dict.*"):
        first, second, *rest = path.read_text().splitlines(keepends=True)
        path.write_text("".join([second, first, *rest]))
    assert "dict.de.txt is not the dictionary" in refusal("cmlm translate", copy)


def test_a_model_folder_needs_no_language_flags(model):
    flags = ["--bpe", "sentencepiece", "--sentencepiece-model", model / "sentencepiece.bpe.model"]
    command = (
        "fairseq-interactive",
        model,
        PLUGIN,
        "--task cmlm --path",
        model / "model.pt",
        flags,
    )
    assert "dog" in run(*command, stdin=LINE).best("D")[0]


def test_a_prefix_starts_each_output(data, model):
    result = generate(data, model, "--prefix-size 3")
    starts = ([line.split()[:3] for line in result.best(letter)] for letter in "HT")
    assert next(starts) == next(starts)


def test_references_score_below_the_models_own_choice_in_one_pass(data, model):
    own, scored = (
        generate(data, model, "--iter-decode-max-iter 1", flag)
        for flag in ("--gold-length", "--score-reference")
    )
    assert scored.best("H") == scored.best("T")
    best, given = (
        [float(x) for line in one.best("P") for x in line.split()] for one in (own, scored)
    )
    assert all(a >= b - 1e-3 for a, b in zip(best, given, strict=True))
    assert sum(best) > sum(given) + 10


def test_sampling_follows_the_seed(data, model):
    flags = "--sampling --beam 2 --nbest 2 --temperature 1.5 --seed"
    first, again, other = (generate(data, model, flags, [seed]).field("H") for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("kind", ["model", "causal_model"])
def test_shards_divide_the_sentences(request, data, kind):
    model = request.getfixturevalue(kind)
    one, other = (
        generate(data, model, "--num-shards 2 --shard-id", [i]).field("H") for i in (0, 1)
    )
    assert len(one) == len(other) == 30
    assert one | other == generate(data, model).field("H")


def test_without_its_task_a_model_is_refused_in_one_line(model):
    command = ("fairseq-interactive", model, PLUGIN, "--path", model / "model.pt")
    assert "needs --task cmlm" in refusal(*command, stdin=LINE)


def test_unknown_pieces_draw_one_warning_with_their_rate(model, sources):
    assert "WARNING" not in run("cmlm translate", model, stdin=sources).err
    foreign = run("cmlm translate", model, stdin="Hund 日 Hund 日 Hund 日\n")
    assert "33% of 9 pieces from the input are unknown" in foreign.err
    command = ("fairseq-interactive", model, PLUGIN, "--task cmlm --path", model / "model.pt")
    unsegmented = run(*command, stdin=sources)
    assert (unsegmented.out + unsegmented.err).count("unknown to the model") == 1


@pytest.mark.parametrize("from_file", [False, True])
def test_interactive_splits_only_at_lf_and_names_a_line_that_is_not_utf8(
    model, tmp_path, from_file
):
    text = (LINE + LINE.replace(" ", "\r", 1).replace(" ", "\u2028\f", 1)).encode() + b"K\xe4se\n"
    (tmp_path / "text").write_bytes(text)
    flags = ["--buffer-size", 9, *["--input", tmp_path / "text"] * from_file]
    result = interactive(model, flags, stdin=text, using=attempt)
    first, second = result.best("D")
    assert (result.status, first) == (1, second)
    assert (
        f"{tmp_path / 'text' if from_file else 'standard input'}, line 3: not UTF-8" in result.err
    )
