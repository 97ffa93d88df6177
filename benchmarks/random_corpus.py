"""Random words at the lengths of news sentences, and the flags that train each network on them."""

import random
import tempfile
from pathlib import Path

from reporting import run

# Source and target tokens, with the EOS: the means of each eighth of WMT21's German-English news
# test set, in order of source length, under a vocabulary of 32,000 pieces.
NEWS_LENGTHS = [(12, 11), (17, 15), (22, 18), (26, 23), (31, 24), (36, 30), (44, 36), (59, 49)]
PAIRS = 30_000
SPECIAL_SYMBOLS = 4

SIZES = {"tiny": (3, 128, 512, 4), "base": (6, 512, 2048, 8)}
WORDS = {"tiny": 4000, "base": 32_768}
NETWORKS = {
    "ours": "--user-dir cmlm_plugin --task cmlm --criterion cmlm_loss --arch cmlm_base",
    "stock": "--task translation_lev --noise random_mask --criterion nat_loss "
    "--arch cmlm_transformer --label-smoothing 0.1",
    "transformer": "--task translation --criterion label_smoothed_cross_entropy --arch transformer",
}


def network_flags(network: str, size: str) -> str:
    names = ("layers", "embed-dim", "ffn-embed-dim", "attention-heads")
    sizes = " ".join(
        f"--{side}-{name} {value}"
        for side in ("encoder", "decoder")
        for name, value in zip(names, SIZES[size], strict=True)
    )
    no_validation = "--disable-validation --valid-subset train"  # fairseq loads a subset anyway
    return f"{NETWORKS[network]} {sizes} --share-all-embeddings {no_validation}"


def binarised(out: Path, size: str) -> Path:
    folder = out / f"random-{size}"
    if (folder / "train.de-en.en.idx").exists():
        return folder
    rng, words = random.Random(0), [f"w{index}" for index in range(WORDS[size] - SPECIAL_SYMBOLS)]
    lengths = rng.choices(NEWS_LENGTHS, k=PAIRS)
    with tempfile.TemporaryDirectory() as scratch:
        dictionary, prefix = Path(scratch, "dict"), Path(scratch, "train")
        dictionary.write_text("".join(f"{word} 1\n" for word in words))
        for side, language in enumerate(("de", "en")):
            counts = (round(pair[side] * rng.uniform(0.85, 1.15)) - 1 for pair in lengths)
            lines = (" ".join(rng.choices(words, k=count)) + "\n" for count in counts)
            prefix.with_suffix(f".{language}").write_text("".join(lines))
        run(
            *("fairseq-preprocess -s de -t en --joined-dictionary --srcdict", dictionary),
            *("--trainpref", prefix, "--destdir", folder),
        )
    return folder
