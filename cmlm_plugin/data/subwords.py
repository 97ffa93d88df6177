"""Learning and applying a SentencePiece model."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer, set_random_generator_seed

from cmlm_plugin.data.text import MAX_LINE_BYTES, normalise
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import SENTENCEPIECE_FILE

# Larger corpora are sampled, which bounds the trainer's memory.
MAX_TRAINING_LINES = 5_000_000
LINES_PER_CALL = 10_000


def learn_model(texts: Sequence[Path], model: Path, *, vocab_size: int, workers: int) -> None:
    """Learn BPE pieces. `vocab_size` counts the four special symbols, which get fairseq's ids."""
    set_random_generator_seed(1)
    try:
        with model.open("wb") as writer:
            SentencePieceTrainer.train(
                # Given file names, the trainer would record the local paths in the model.
                sentence_iterator=(line for text in texts for line in _lines(text)),
                model_writer=writer,
                model_type="bpe",
                vocab_size=vocab_size,
                character_coverage=1.0,
                # Its own normalisation would rewrite the targets, as 10² to 102.
                normalization_rule_name="identity",
                max_sentence_length=MAX_LINE_BYTES,
                input_sentence_size=MAX_TRAINING_LINES,
                bos_id=0,
                pad_id=1,
                eos_id=2,
                unk_id=3,
                num_threads=workers,
                minloglevel=2,
            )
    except (RuntimeError, ValueError) as error:
        if most := re.search(r"value <= (\d+)", str(error)):
            problem = f"is too small for {vocab_size} pieces. Use --vocab-size {most[1]} or less"
        elif least := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            problem = f"has too many characters. Use --vocab-size {least[1]} or more"
        else:
            problem = f"gives no SentencePiece model: {error}"
        raise UsageError(f"the training text {problem}.") from None


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8") as text:
        for line in text:
            yield line.rstrip("\n")


def load_model(path: Path) -> SentencePieceProcessor:
    try:
        return SentencePieceProcessor(model_proto=path.read_bytes())
    except RuntimeError:
        raise UsageError(f"{path} is not a SentencePiece model, or is cut short.") from None


def segmenter(folder: Path) -> Callable[[str], list[str]]:
    """From a line to its pieces. Without a SentencePiece model, lines come already segmented."""
    if not (folder / SENTENCEPIECE_FILE).exists():
        return lambda line: normalise(line).split()
    model = load_model(folder / SENTENCEPIECE_FILE)
    return lambda line: model.encode(normalise(line), out_type=str)


def write_dictionary(model: SentencePieceProcessor, path: Path) -> None:
    """List every piece, so that any text made of known characters is free of <unk>."""
    ids = [i for i in range(len(model)) if not (model.is_control(i) or model.is_unknown(i))]
    path.write_text("".join(f"{piece} 1\n" for piece in model.id_to_piece(ids)), encoding="utf-8")


def segment_file(model: SentencePieceProcessor, text: Path, pieces: Path, *, workers: int) -> None:
    lines = _lines(text)
    with pieces.open("w", encoding="utf-8") as output:
        while block := list(islice(lines, LINES_PER_CALL)):
            encoded = model.encode(block, out_type=str, num_threads=workers)
            output.writelines(" ".join(line) + "\n" for line in encoded)
