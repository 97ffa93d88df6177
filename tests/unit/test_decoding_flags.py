from argparse import Namespace

import pytest

from cmlm_plugin.decoding.options import (
    BEAM_SEARCH,
    MASK_PREDICT,
    STOCK_DEFAULTS,
    beam_search_flags,
    mask_predict_options,
)
from cmlm_plugin.decoding.schedule import Passes
from cmlm_plugin.errors import UsageError
from cmlm_plugin.tasks.cmlm import CMLMTaskConfig


def options(rule=None, gold_length=False, threshold=None, prune=None, **flags):
    own = CMLMTaskConfig(
        iter_decode_by_length=rule,
        gold_length=gold_length,
        iter_decode_threshold=threshold,
        iter_decode_prune=prune,
    )
    return mask_predict_options(Namespace(**flags), own, max_positions=100)


def test_defaults_put_no_cap_on_the_length():
    found = options()
    assert (found.passes, found.candidates, found.max_len_b) == (Passes(10), 5, None)
    assert options(max_len_b=200).max_len_b == options(max_len_a=1.5).max_len_b == 200


def test_a_rule_is_capped_only_on_request():
    assert options("N").passes == Passes(None, "N")
    assert options("N", iter_decode_max_iter=10).passes == Passes(10, "N")


def test_the_stock_length_beam_overrides_the_beam():
    assert options(beam=2, iter_decode_with_beam=7).candidates == 7


@pytest.mark.parametrize("name", sorted(STOCK_DEFAULTS.keys() - MASK_PREDICT))
def test_every_other_stock_flag_is_refused_by_name(name):
    with pytest.raises(UsageError, match="--" + name.replace("_", "-")):
        options(**{name: 3})


@pytest.mark.parametrize("name", sorted(STOCK_DEFAULTS.keys() - BEAM_SEARCH))
def test_beam_search_refuses_the_rest_by_name_too(name):
    with pytest.raises(UsageError, match="--" + name.replace("_", "-")):
        beam_search_flags(Namespace(**{name: 3}), CMLMTaskConfig(), 100)


# These take effect outside the options, and have tests through the commands.
APPLIED_ELSEWHERE = {
    "prefix_size",
    "print_step",
    "no_seed_provided",
    "iter_decode_with_external_reranker",
}


@pytest.mark.parametrize("name", sorted(MASK_PREDICT - APPLIED_ELSEWHERE))
def test_every_flag_that_is_accepted_changes_the_options(name):
    value = True if STOCK_DEFAULTS[name] is False else 0.5 if name == "sampling_topp" else 3
    needed = {"sampling": True} if name.startswith("sampling_") else {}
    assert options(**needed, **{name: value}) != options(**needed)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"nbest": 3, "beam": 2}, "needs --beam 3"),
        ({"iter_decode_max_iter": 0}, "--iter-decode-max-iter must be at least 1"),
        ({"beam": 0}, "--beam must be at least 1"),
        ({"min_len": 5, "max_len_a": 2, "max_len_b": 2}, "fewer than --min-len 5"),
        ({"min_len": 100}, "limit of 100"),
        ({"gold_length": True, "nbest": 2}, "--nbest does not work with --gold-length"),
        ({"threshold": 70}, "a probability"),
        ({"sampling_topk": 3}, "needs --sampling"),
        ({"sampling": True, "sampling_topk": 0}, "at least 1"),
        ({"sampling": True, "sampling_topp": 90}, "a probability"),
        ({"sampling": True, "sampling_topp": 0.9, "sampling_topk": 3}, "Drop one"),
        ({"temperature": 0}, "above 0"),
        ({"lenpen": float("nan")}, "finite"),
        ({"score_reference": True, "beam": 2}, "--beam does not work with --score-reference"),
        ({"prune": -1}, "at least 0"),
        ({"prune": 0.1, "nbest": 2}, "--nbest does not work"),
        ({"threshold": 0.5, "iter_decode_force_max_iter": True}, "threshold does not work"),
    ],
)
def test_impossible_values(flags, message):
    with pytest.raises(UsageError, match=message):
        options(**flags)
