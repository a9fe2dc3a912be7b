from itertools import combinations

import numpy as np
import pytest
import torch

from autoctr.training.metrics import Scores
from autoctr.training.run import RunOptions
from autoctr.tuning.interactions.crosses import CrossSearch, reduce_cross
from autoctr.tuning.interactions.lr_evaluator import Residuals, lr_savings
from autoctr.tuning.interactions.pin_evaluator import pin_savings
from autoctr.tuning.interactions.policy import N_ACTION_FEATURES, PolicyProposer
from autoctr.tuning.interactions.proposers import PROPOSERS
from autoctr.tuning.interactions.sample import N_FOLDS, draw_sample
from autoctr.tuning.interactions.settings import CrossSettings, InteractionSettings
from autoctr.tuning.interactions.stage import finding_interactions, fit_base_models
from autoctr.tuning.observer import Observer
from autoctr.tuning.record.record import Record
from autoctr.tuning.record.summary import Baseline
from autoctr.tuning.space.space import Space
from autoctr.tuning.workers import Workers
from benchmarks.generated_logs import planted_log
from tests.support import click_log, log_loss, prepare_data

BASELINE = Baseline(l2=1e-4, learning_rate=0.05, valid=Scores(auc=0.5, logloss=1))
LOG = planted_log(40_000, n_fields=10, seed=0)
PLANTED = [tuple(int(name[1:]) for name in fields) for fields in LOG.interactions]
(IDLE,) = set(range(10)) - {field for fields in PLANTED for field in fields}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return prepare_data(LOG.frame, tmp_path_factory.mktemp("planted")).dataset


@pytest.fixture(scope="module")
def residuals(planted):
    sample = draw_sample(planted, seed=0)
    return Residuals.of_sample(sample, fit_base_models(sample, sample, BASELINE, Workers(), RunOptions()))


def first_stage(data, settings, folder, announce=print):
    record = Record(folder)
    observer = Observer()
    observer.stage = announce
    with finding_interactions(settings, data, BASELINE, record, Workers(), RunOptions(), observer):
        pass
    return record.findings().replace(field_names=[field.name for field in data.counts])


@pytest.mark.parametrize("space", ["autofis", "crosses"])
def test_each_space_lists_exactly_what_was_planted_strongest_first(space, planted, tmp_path):
    found = first_stage(planted, Space.read(space).interactions, tmp_path).interactions
    assert {interaction.fields for interaction in found} == set(LOG.interactions)
    assert found == sorted(found, key=lambda interaction: -interaction.loss_saved)


def test_on_shuffled_labels_nothing_helps(tmp_path):
    frame = LOG.frame[:20_000].assign(click=np.random.default_rng(0).permutation(LOG.frame["click"][:20_000]))
    findings = first_stage(
        prepare_data(frame, tmp_path).dataset, Space.read("default").interactions, tmp_path
    )
    assert findings.crosses.n_evaluations > 300
    assert findings.interactions == []


def test_a_committed_stage_is_not_run_again(data, tmp_path):
    settings = InteractionSettings(crosses=CrossSettings())
    first = first_stage(data, settings, tmp_path)
    assert first_stage(data, settings, tmp_path, announce=pytest.fail) == first


@pytest.mark.parametrize(("columns", "found"), [(["site"], []), (["user", "ad"], [("user", "ad")])])
def test_too_few_fields(columns, found, tmp_path):
    data, messages = prepare_data(click_log()[["click", *columns]], tmp_path).dataset, []
    findings = first_stage(data, Space.read("default").interactions, tmp_path, announce=messages.append)
    assert [interaction.fields for interaction in findings.interactions] == found
    assert ("needs two fields" in messages[0]) == (not found)


@pytest.mark.parametrize("evaluate", [lr_savings, pin_savings])
def test_evaluators_reward_the_planted_alone_and_leave_the_base_frozen(evaluate, residuals):
    before = residuals.logits.copy()
    pair, triple, part_of_triple = evaluate(residuals, [PLANTED[0], PLANTED[3], PLANTED[3][:2]])
    assert min(pair, triple) > 0.008
    assert part_of_triple < 0.001
    np.testing.assert_equal(residuals.logits, before)


def test_rewards_sum_to_what_the_set_saves_on_held_out_rows(residuals):
    def held_out_loss(state):
        return log_loss(state.labels, state.logits[state.folds[:, None] == np.arange(N_FOLDS)])

    state, total = residuals, 0
    for cross in PLANTED:
        total += state.saving(cross).loss_saved
        state = state.with_cross(cross)
    assert total == pytest.approx(held_out_loss(residuals) - held_out_loss(state), abs=1e-5)


def test_a_cross_with_more_values_than_rows_is_hashed_and_earns_nothing_by_memorising(residuals):
    every_field = tuple(range(10))
    assert 0.9 * len(residuals.labels) < residuals.cells(every_field)[1] <= len(residuals.labels)
    assert not residuals.saving(every_field).exceeds()


def test_a_cross_is_reduced_to_the_fields_that_it_needs(residuals):
    def joined(*groups):
        return tuple(sorted(field for group in groups for field in group))

    assert reduce_cross(residuals, joined(PLANTED[3], [IDLE])) == PLANTED[3]
    assert reduce_cross(residuals, joined(PLANTED[0], [IDLE], PLANTED[3][:1])) == PLANTED[0]
    assert reduce_cross(residuals, joined(PLANTED[0], PLANTED[1])) in PLANTED[:2]


@pytest.mark.parametrize("method", PROPOSERS)
def test_proposers_offer_only_new_sorted_crosses_and_then_run_dry(method):
    proposer, known = PROPOSERS[method](n_fields=5, max_fields=3, seed=0), set()
    while proposals := proposer.propose(4, [(0, 1)], known):
        assert len(set(proposals) - known) == len(proposals) <= 4
        proposer.learn([0.0] * len(proposals))
        known |= set(proposals)
    triples = {c for c in combinations(range(5), 3) if method != "greedy" or c[:2] == (0, 1)}
    assert known == set(combinations(range(5), 2)) | triples


def test_forbidden_actions_have_no_probability():
    proposer = PolicyProposer(n_fields=4, max_fields=3, seed=0)
    allowed = proposer.allowed_actions((0, 2), known={(0, 2), (0, 2, 3)})
    assert allowed == [False, True, False, False, False]
    policy, _ = proposer.network(
        torch.rand(1, 8), torch.rand(1, 4, N_ACTION_FEATURES), torch.tensor([allowed])
    )
    assert policy.probs.tolist() == [[0, 1, 0, 0, 0]]


def test_the_actor_and_the_critic_learn_without_the_elites(monkeypatch):
    monkeypatch.setattr("autoctr.tuning.interactions.policy.Elites.add", lambda *arguments: None)
    proposer, shares = PolicyProposer(n_fields=20, max_fields=4, seed=0), []
    for _ in range(15):
        hits = [7 in cross for cross in proposer.propose(32, [], set())]
        proposer.learn([0.01 * hit for hit in hits])
        shares.append(np.mean(hits))
    assert shares[0] < 0.3 < 0.7 < shares[-1]
    states = torch.zeros(2, 40)
    states[0, 20 + 7] = 1
    _, values = proposer.network(
        states, torch.zeros(2, 20, N_ACTION_FEATURES), torch.ones(2, 21, dtype=torch.bool)
    )
    assert values[0] > values[1] > 0.3


def test_a_search_with_the_pin_evaluator(residuals):
    settings = CrossSettings(method="greedy", evaluator="pin", max_crosses=1, evaluations=20)
    found = CrossSearch(residuals, settings, Workers(), seed=0).run()
    assert found.n_evaluations == 20
    assert found.crosses[0].fields in PLANTED
