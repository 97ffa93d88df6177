import multiprocessing
import os
import shutil
import signal
import threading

from commands import generate, refusal, run
from fairseq.data import Dictionary, data_utils

from cmlm_plugin import cli
from cmlm_plugin.data.resumable import saved_chunks
from cmlm_plugin.decoding.batching import BatchDecoder

EXTRA = "Der Hund sieht die Katze."
STOCK = """--arch transformer --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32
    --encoder-ffn-embed-dim 32 --share-all-embeddings --max-target-positions 32 --optimizer adam
    --lr 1e-2 --max-update 30 --max-tokens 1024 --num-workers 0 --no-epoch-checkpoints --cpu"""


def lines(folder, language):
    dictionary = Dictionary.load(str(folder / f"dict.{language}.txt"))
    side = data_utils.load_indexed_dataset(str(folder / f"train.de-en.{language}"))
    assert all(side[i][-1] == dictionary.eos() for i in range(len(side)))
    return [dictionary.string(side[i], "sentencepiece") for i in range(len(side))]


def test_the_student_gets_translations_in_order_then_the_real_pairs(
    raw, sources, small, causal_model, tmp_path
):
    held_out = (raw / "valid.de").read_text().splitlines()[0]
    (tmp_path / "mono").write_text(f"\ufeff{held_out}\r\n\n{'Hund ' * 64}\n{EXTRA}")
    out = tmp_path / "for the student"
    result = run(
        "cmlm distill", causal_model, small, "--keep-real --mono", tmp_path / "mono", "--out", out
    )

    translations = run("cmlm translate", causal_model, stdin=sources + EXTRA).out.splitlines()
    assert lines(out, "de") == [*sources.splitlines(), EXTRA, *sources.splitlines()]
    assert lines(out, "en") == translations + (raw / "test.en").read_text().splitlines()
    for reason in ("empty", "over 63 tokens", "valid or test has them"):
        assert f"skipped 1 lines: {reason}" in result.err
    for file in small.iterdir():
        assert file.name.startswith("train") or (out / file.name).read_bytes() == file.read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["for the student", "mono"]


def test_a_stock_transformer_teaches_what_fairseq_generate_prints(small, tmp_path):
    run("fairseq-train", small, STOCK, "--save-dir", tmp_path)
    teacher = tmp_path / "checkpoint_last.pt"
    run("cmlm distill", teacher, small, "--beam 2 --out", tmp_path / "out")
    flags = "--gen-subset train --beam 2 --post-process sentencepiece --path"
    assert lines(tmp_path / "out", "en") == run("fairseq-generate", small, flags, teacher).best("D")

    other = shutil.copytree(small, tmp_path / "other")
    first, second, *rest = (small / "dict.en.txt").read_text().splitlines(keepends=True)
    (other / "dict.en.txt").write_text("".join([second, first, *rest]))
    assert "differs from the teacher's" in refusal(
        "cmlm distill", teacher, other, "--out", tmp_path / "x"
    )
    assert "Swap -s and -t" in refusal(
        "cmlm distill -s en", teacher, small, "--out", tmp_path / "x"
    )


def distill_in_chunks(argv, killed_in_chunk):
    cli.distill.CHUNK_LINES["cpu"], decode, calls = 20, BatchDecoder.decode, []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == killed_in_chunk:
            os.kill(os.getpid(), signal.SIGKILL)
        return decode(*arguments)

    BatchDecoder.decode = counted
    cli.main(argv)


def test_a_killed_run_resumes_but_not_with_other_settings(small, causal_model, tmp_path):
    def status(*flags, killed_in_chunk):
        argv = ["distill", causal_model, small, "--cpu", "--out", tmp_path / "out", *flags]
        process = multiprocessing.get_context("spawn").Process(
            target=distill_in_chunks, args=([*map(str, argv)], killed_in_chunk)
        )
        process.start()
        process.join()
        return process.exitcode

    assert status(killed_in_chunk=3) == -signal.SIGKILL
    assert status("--beam", 1, killed_in_chunk=2) == -signal.SIGKILL
    assert status(killed_in_chunk=2) == 0  # only one of the three chunks was left
    flags = "--gen-subset train --post-process sentencepiece"
    assert lines(tmp_path / "out", "en") == generate(small, causal_model, flags).best("D")


def test_what_cannot_teach_is_refused(small, causal_model, pretrained, tmp_path):
    def refused(teacher, *flags):
        return refusal("cmlm distill", teacher, small, *flags, "--out", tmp_path / "out")

    assert "only pre-trained" in refused(pretrained)
    assert "translates de to en" in refused(causal_model, "-s en")
    assert "No such file" in refused(causal_model, "--mono missing")
    assert not list(tmp_path.iterdir())


def test_monolingual_text_may_come_through_a_pipe(small, causal_model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[EXTRA], daemon=True).start()
    run("cmlm distill", causal_model, small, "--mono", pipe, "--out", tmp_path / "out")
    assert lines(tmp_path / "out", "de")[60:] == [EXTRA]


def test_two_runs_cannot_share_an_output(small, causal_model, tmp_path):
    with saved_chunks(tmp_path / ".out.progress", ""):
        error = refusal("cmlm distill", causal_model, small, "--out", tmp_path / "out")
    assert "another run is using" in error
