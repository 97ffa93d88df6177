from argparse import Namespace

import pytest

from cmlm_plugin.decoding.options import MASK_PREDICT, STOCK_DEFAULTS, mask_predict_options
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


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"nbest": 3, "beam": 2}, "needs --beam 3"),
        ({"iter_decode_max_iter": 0}, "--iter-decode-max-iter must be at least 1"),
        ({"beam": 0}, "--beam must be at least 1"),
        ({"min_len": 5, "max_len_a": 2, "max_len_b": 2}, "fewer than --min-len 5"),
        ({"min_len": 100}, "limit of 100"),
        ({"gold_length": True, "nbest": 2}, "--gold-length fixes"),
        ({"threshold": 70}, "a probability"),
        ({"prune": -1}, "at least 0"),
        ({"prune": 0.1, "nbest": 2}, "--nbest needs"),
        ({"threshold": 0.5, "iter_decode_force_max_iter": True}, "threshold does not work"),
    ],
)
def test_impossible_values(flags, message):
    with pytest.raises(UsageError, match=message):
        options(**flags)
