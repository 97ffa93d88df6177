"""fairseq's generation flags: each one is applied or refused by name."""

from collections.abc import Iterable
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from cmlm_plugin.decoding.generator import MaskPredictOptions
from cmlm_plugin.decoding.mask_predict import Shortcuts
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag_name, require_at_least

STOCK_DEFAULTS: dict[str, Any] = {
    field.name: field.default for field in fields(GenerationConfig) if field.name != "_name"
}
# With fairseq's defaults we could not tell whether these flags were given. Its cap of 200 tokens
# would cut long translations short, and its 10 passes would cap a rule such as T=N.
NOT_GIVEN = -(1 << 30)
UNSET_BY_DEFAULT = {"max_len_b": NOT_GIVEN, "iter_decode_max_iter": NOT_GIVEN}

# The commands apply the last two themselves.
COMMON = {"beam", "nbest", "min_len", "max_len_a", "max_len_b", "sacrebleu", "no_seed_provided"}
PASSES = {"iter_decode_max_iter", "iter_decode_force_max_iter"}
MASK_PREDICT = (
    COMMON
    | PASSES
    | {
        "lenpen",
        "iter_decode_with_beam",
        "iter_decode_with_external_reranker",
        "print_step",
        "retain_iter_history",
    }
)
BEAM_SEARCH = COMMON | {
    "match_source_len",
    "unnormalized",
    "lenpen",
    "unkpen",
    "score_reference",
    "prefix_size",
    "no_repeat_ngram_size",
    "sampling",
    "sampling_topk",
    "sampling_topp",
    "constraints",
    "temperature",
    "diverse_beam_groups",
    "diverse_beam_strength",
    "diversity_rate",
    "lm_path",
    "lm_weight",
}
# The tasks' flags for mask-predict.
OWN_FLAGS = (
    "iter_decode_by_length",
    "iter_decode_threshold",
    "iter_decode_prune",
    "length_prob_weight",
    "gold_length",
)


def read_flags(args: Any, supported: set[str], decoder_name: str) -> SimpleNamespace:
    """Every generation flag's value. `--eval-bleu` passes only the ones that it was given."""
    defaults = STOCK_DEFAULTS | UNSET_BY_DEFAULT
    values = {name: getattr(args, name, default) for name, default in defaults.items()}
    for name, value in values.items():
        if name not in supported and value != defaults[name]:
            raise UsageError(f"{flag_name(name)} does not work with {decoder_name}. Drop it.")
    flags = SimpleNamespace(**values)
    require_at_least(1, flags, "beam", "nbest", "iter_decode_with_beam")
    require_at_least(0, flags, "min_len", "max_len_a")
    if flags.iter_decode_with_beam > 1:
        flags.beam = flags.iter_decode_with_beam
    if flags.nbest > flags.beam:
        raise UsageError(f"--nbest {flags.nbest} needs --beam {flags.nbest} or more.")
    if flags.max_len_b == NOT_GIVEN:
        flags.max_len_b = STOCK_DEFAULTS["max_len_b"] if flags.max_len_a else None
    return flags


def _check_lengths(flags: SimpleNamespace, max_positions: int) -> None:
    if flags.min_len >= max_positions:
        raise UsageError(f"--min-len must be below the model's limit of {max_positions} tokens.")
    # The shortest source is a lone EOS.
    if flags.max_len_b is not None and flags.max_len_a + flags.max_len_b < flags.min_len:
        raise UsageError(
            f"--max-len-a and --max-len-b allow a short sentence fewer than --min-len "
            f"{flags.min_len} tokens. Raise --max-len-b."
        )


def _passes(flags: SimpleNamespace, by_length: str | None) -> Passes:
    if flags.iter_decode_max_iter == NOT_GIVEN:
        return Passes(None if by_length else STOCK_DEFAULTS["iter_decode_max_iter"], by_length)
    require_at_least(1, flags, "iter_decode_max_iter")
    return Passes(flags.iter_decode_max_iter, by_length)


def _shortcuts(flags: SimpleNamespace, own: Any) -> Shortcuts:
    threshold, prune = own.iter_decode_threshold, own.iter_decode_prune
    if threshold is not None and not 0 < threshold <= 1:
        raise UsageError(f"the threshold is a probability above 0, such as 0.7, not {threshold}.")
    if prune is not None and not prune >= 0:
        raise UsageError(f"the pruning margin must be at least 0, not {prune}.")
    if prune is not None and flags.nbest > 1:
        raise UsageError("--iter-decode-prune drops the candidates that --nbest needs. Drop one.")
    if flags.iter_decode_force_max_iter:
        _refuse(own, ("iter_decode_threshold", "iter_decode_prune"), "--iter-decode-force-max-iter")
    return Shortcuts(
        skip_repeats=not flags.iter_decode_force_max_iter, threshold=threshold, prune=prune
    )


def _refuse(own: Any, names: Iterable[str], other: str) -> None:
    for name in names:
        if (value := getattr(own, name, None)) is not None and value is not False:
            raise UsageError(f"{flag_name(name)} does not work with {other}. Drop it.")


def mask_predict_options(args: Any, own: Any, max_positions: int) -> MaskPredictOptions:
    """From fairseq's generation flags in `args` and the task's `own`."""
    flags = read_flags(args, MASK_PREDICT, "mask-predict")
    _check_lengths(flags, max_positions)
    if own.gold_length and (flags.nbest > 1 or flags.min_len > 1 or flags.max_len_b is not None):
        raise UsageError("--gold-length fixes the length. Drop --nbest, --min-len and --max-len-*.")
    return MaskPredictOptions(
        passes=_passes(flags, own.iter_decode_by_length),
        shortcuts=_shortcuts(flags, own),
        candidates=flags.beam,
        nbest=flags.nbest,
        min_len=flags.min_len,
        max_len_a=flags.max_len_a,
        max_len_b=flags.max_len_b,
        lenpen=flags.lenpen,
        length_prob_weight=own.length_prob_weight or 0.0,
        gold_length=own.gold_length,
        keep_history=flags.retain_iter_history,
    )


def beam_search_flags(args: Any, own: Any, max_positions: int) -> SimpleNamespace:
    _refuse(own, OWN_FLAGS, "a left-to-right model")
    flags = read_flags(args, BEAM_SEARCH, "a left-to-right model")
    _check_lengths(flags, max_positions)
    if flags.max_len_b is None:
        # Beam search needs some cap for a model that never stops. This one cuts no translation.
        flags.max_len_a, flags.max_len_b = 2, STOCK_DEFAULTS["max_len_b"] + flags.min_len
    return flags


def span_filling_options(args: Any, own: Any, left_to_right: bool) -> tuple[Passes, Shortcuts]:
    supported = {"beam", "no_seed_provided"} | (set() if left_to_right else PASSES)
    flags = read_flags(args, supported, "this pre-trained model")
    if flags.beam > 1:
        raise UsageError("a span is filled without a beam. Drop --beam.")
    _refuse(
        own,
        OWN_FLAGS if left_to_right else ["iter_decode_prune", "length_prob_weight"],
        "this pre-trained model",
    )
    return _passes(flags, own.iter_decode_by_length), _shortcuts(flags, own)
