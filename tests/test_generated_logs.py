import numpy as np

from benchmarks.generated_logs import pattern_log, planted_log


def test_a_planted_triple_has_no_lower_order_effect():
    log = planted_log(200_000, 14, seed=0)
    logits = log.frame.assign(logit=np.log(log.probabilities / (1 - log.probabilities)))

    def variance_beyond_single_fields(fields):
        joint = logits.groupby(list(fields))["logit"].transform("mean")
        return (joint - sum(logits.groupby(field)["logit"].transform("mean") for field in fields)).var()

    triple = log.interactions[-1]
    assert variance_beyond_single_fields(triple) > 0.3
    assert max(variance_beyond_single_fields(pair) for pair in (triple[:2], triple[1:], triple[::2])) < 0.005


def test_pattern_labels_follow_from_the_patterns_fields():
    log = pattern_log(20_000, seed=0, noise=0)
    matches = [log.frame.groupby(list(fields))["click"].transform("min") for fields in log.interactions]
    np.testing.assert_equal(np.max(matches, axis=0), log.frame["click"].to_numpy())
