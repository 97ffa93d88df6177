"""fairseq's generation flags: each one is applied or refused by name."""

import math
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from cmlm_plugin.decoding.choice import WordRules
from cmlm_plugin.decoding.generator import MaskPredictOptions
from cmlm_plugin.decoding.mask_predict import Shortcuts
from cmlm_plugin.decoding.sampling import Sampling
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

PASSES = {"iter_decode_max_iter", "iter_decode_force_max_iter"}
COMMON = {
    *("beam", "nbest", "min_len", "max_len_a", "max_len_b", "lenpen", "unnormalized", "unkpen"),
    *("sampling", "sampling_topk", "sampling_topp", "temperature", "score_reference"),
    *("prefix_size", "no_seed_provided"),  # the commands apply these
}
MASK_PREDICT = {
    *COMMON,
    *PASSES,
    *("iter_decode_with_beam", "iter_decode_with_external_reranker"),
    *("print_step", "retain_iter_history"),
}
BEAM_SEARCH = {
    *COMMON,
    *("match_source_len", "no_repeat_ngram_size", "constraints", "lm_path", "lm_weight"),
    *("diverse_beam_groups", "diverse_beam_strength", "diversity_rate"),
}
# The tasks' flags for mask-predict.
SHORTCUT_FLAGS = ("iter_decode_threshold", "iter_decode_prune")
OWN_FLAGS = (
    *SHORTCUT_FLAGS,
    "iter_decode_by_length",
    "iter_decode_repeats_first",
    "iter_decode_no_revision",
    "length_prob_weight",
    "gold_length",
)
NEEDS_ONE_SLOT_A_TOKEN = {"min_len", "prefix_size", "score_reference", "iter_decode_repeats_first"}

# Flags that would have no effect without, or beside, certain others.
NEEDS = {
    "sampling_topk": "sampling",
    "sampling_topp": "sampling",
    "diverse_beam_strength": "diverse_beam_groups",
    "lm_weight": "lm_path",
    "lm_path": "lm_weight",
}
SEARCHES = ["sampling", "diverse_beam_groups", "match_source_len", "diversity_rate", "constraints"]
LENGTH_LIMITS = ["min_len", "max_len_a", "max_len_b"]
EXCLUDES = {search: SEARCHES[place + 1 :] for place, search in enumerate(SEARCHES)} | {
    "score_reference": sorted((MASK_PREDICT | BEAM_SEARCH) - PASSES - {"score_reference"}),
    "gold_length": [*LENGTH_LIMITS, "beam", "iter_decode_with_beam", "nbest", "score_reference"],
    "sampling_topk": ["sampling_topp"],
    "iter_decode_no_revision": ["sampling", "score_reference"],
    "unnormalized": ["lenpen"],
    "iter_decode_prune": ["nbest"],
    "iter_decode_force_max_iter": [*SHORTCUT_FLAGS],
    "iter_decode_with_external_reranker": ["length_prob_weight"],
}


def given_own_flags(flags: Any) -> list[str]:
    values = {name: getattr(flags, name, None) for name in OWN_FLAGS}
    return [name for name, value in values.items() if value is not None and value is not False]


def read_flags(args: Any, own: Any, supported: set[str], decoder_name: str) -> SimpleNamespace:
    """fairseq's generation flags from `args`, and the task's `own`.

    `--eval-bleu` passes only the ones that it was given.
    """
    defaults = STOCK_DEFAULTS | UNSET_BY_DEFAULT
    values = {name: getattr(args, name, default) for name, default in defaults.items()}
    given = [name for name, value in values.items() if value != defaults[name]]
    # fairseq's hub puts any keyword of a call into `args`.
    values |= {name: getattr(args, name, getattr(own, name, None)) for name in OWN_FLAGS}
    flags = SimpleNamespace(**values)
    given += given_own_flags(flags) + ["decode_precision"] * hasattr(args, "decode_precision")
    _check_together(given, supported, decoder_name)
    _check_values(flags)
    if flags.iter_decode_with_beam > 1:
        flags.beam = flags.iter_decode_with_beam
    if flags.nbest > flags.beam:
        raise UsageError(f"--nbest {flags.nbest} needs --beam {flags.nbest} or more.")
    if flags.max_len_b == NOT_GIVEN:
        flags.max_len_b = STOCK_DEFAULTS["max_len_b"] if flags.max_len_a else None
    return flags


def _check_together(given: list[str], supported: set[str], decoder_name: str) -> None:
    if "sacrebleu" in given:
        raise UsageError("--sacrebleu changes no score in fairseq. Use --scoring sacrebleu.")
    if "decode_precision" in given:
        raise UsageError("decode_precision is chosen once, when the model is loaded.")
    for name in given:
        if name not in supported:
            raise UsageError(f"{flag_name(name)} does not work with {decoder_name}. Drop it.")
    for name in given:
        if name in NEEDS and NEEDS[name] not in given:
            raise UsageError(f"{flag_name(name)} needs {flag_name(NEEDS[name])}.")
        for other in EXCLUDES.get(name, []):
            if other in given:
                raise UsageError(
                    f"{flag_name(other)} does not work with {flag_name(name)}. Drop one."
                )


def _check_values(flags: SimpleNamespace) -> None:
    require_at_least(1, flags, "beam", "nbest", "iter_decode_with_beam")
    require_at_least(0, flags, "min_len", "max_len_a", "prefix_size")
    for name in ("lenpen", "unkpen", "temperature", "length_prob_weight", "max_len_a"):
        if not math.isfinite(getattr(flags, name) or 0):
            raise UsageError(f"{flag_name(name)} must be a finite number.")
    if flags.temperature <= 0:
        raise UsageError("--temperature must be above 0.")
    if flags.sampling_topk != STOCK_DEFAULTS["sampling_topk"]:
        require_at_least(1, flags, "sampling_topk")
    if flags.iter_decode_prune is not None:
        require_at_least(0, flags, "iter_decode_prune")
    for name in ("sampling_topp", "iter_decode_threshold"):
        if (value := getattr(flags, name)) != STOCK_DEFAULTS.get(name) and not 0 < value <= 1:
            raise UsageError(f"{flag_name(name)} is a probability above 0, not {value}.")


def _check_lengths(flags: SimpleNamespace, max_positions: int) -> None:
    if flags.min_len >= max_positions:
        raise UsageError(f"--min-len must be below the model's limit of {max_positions} tokens.")
    # The shortest source is a lone EOS.
    if flags.max_len_b is not None and flags.max_len_a + flags.max_len_b < flags.min_len:
        raise UsageError(
            f"--max-len-a and --max-len-b allow a short sentence fewer than --min-len "
            f"{flags.min_len} tokens. Raise --max-len-b."
        )


def _passes(flags: SimpleNamespace) -> Passes:
    rule = flags.iter_decode_by_length
    if flags.iter_decode_max_iter == NOT_GIVEN:
        return Passes(None if rule else STOCK_DEFAULTS["iter_decode_max_iter"], rule)
    require_at_least(1, flags, "iter_decode_max_iter")
    return Passes(flags.iter_decode_max_iter, rule)


def _shortcuts(flags: SimpleNamespace) -> Shortcuts:
    return Shortcuts(
        skip_idle=not (flags.iter_decode_force_max_iter or flags.sampling),
        repeats_first=bool(flags.iter_decode_repeats_first),
        threshold=flags.iter_decode_threshold,
        prune=flags.iter_decode_prune,
    )


def mask_predict_options(
    args: Any, own: Any, max_positions: int, *, ctc: bool = False
) -> MaskPredictOptions:
    supported = {*MASK_PREDICT, *OWN_FLAGS} - (NEEDS_ONE_SLOT_A_TOKEN if ctc else set())
    flags = read_flags(args, own, supported, "a --ctc-stretch model" if ctc else "mask-predict")
    _check_lengths(flags, max_positions)
    top_k, top_p = (one if one > 0 else None for one in (flags.sampling_topk, flags.sampling_topp))
    return MaskPredictOptions(
        passes=_passes(flags),
        shortcuts=_shortcuts(flags),
        words=WordRules(
            temperature=flags.temperature,
            unk_penalty=flags.unkpen,
            sampling=Sampling(top_k, top_p) if flags.sampling else None,
        ),
        candidates=flags.beam,
        nbest=flags.nbest,
        min_len=flags.min_len,
        max_len_a=flags.max_len_a,
        max_len_b=flags.max_len_b,
        revise=not flags.iter_decode_no_revision,
        lenpen=0 if flags.unnormalized else float(flags.lenpen),
        length_prob_weight=flags.length_prob_weight or 0,
        from_reference="words"
        if flags.score_reference
        else "length"
        if flags.gold_length
        else None,
        keep_history=flags.retain_iter_history,
    )


def beam_search_flags(args: Any, own: Any, max_positions: int) -> SimpleNamespace:
    flags = read_flags(args, own, BEAM_SEARCH, "a left-to-right model")
    _check_lengths(flags, max_positions)
    if flags.diverse_beam_groups > 0 and flags.beam % flags.diverse_beam_groups:
        raise UsageError("--beam must be a multiple of --diverse-beam-groups.")
    if flags.max_len_b is None:
        # Beam search needs some cap for a model that never stops. This one cuts no translation.
        flags.max_len_a, flags.max_len_b = 2, STOCK_DEFAULTS["max_len_b"] + flags.min_len
    return flags


def span_filling_options(args: Any, own: Any, left_to_right: bool) -> tuple[Passes, Shortcuts]:
    parallel = {
        *PASSES,
        "iter_decode_by_length",
        "iter_decode_threshold",
        "iter_decode_repeats_first",
    }
    supported = {"beam", "no_seed_provided"} | (set() if left_to_right else parallel)
    flags = read_flags(args, own, supported, "this pre-trained model")
    if flags.beam > 1:
        raise UsageError("a span is filled without a beam. Drop --beam.")
    return _passes(flags), _shortcuts(flags)
