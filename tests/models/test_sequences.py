import pytest
import torch

from autoctr.models.batch import HIDDEN, PADDING
from autoctr.models.embedding import Places
from autoctr.models.sequences import ENCODERS, Dice, SideTower, TransformerXl, next_event_loss
from autoctr.models.spec import HistorySpec

SIZE = 6
ITEMS = torch.randn(10, SIZE, generator=torch.Generator().manual_seed(0))


def encoder(name, **settings):
    torch.manual_seed(0)
    return ENCODERS[name](HistorySpec(encoder=name, segment=4, **settings), SIZE).eval()


def interest(module, histories, n_places=9):
    tokens = torch.tensor([history + [PADDING] * (n_places - len(history)) for history in histories])
    places = Places.of(tokens)
    return module(ITEMS[places.packed(tokens)], places, ITEMS[:1].expand(len(histories), -1))[0]


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in ENCODERS), ("din", {"softmax": True})]
)
def test_padding_and_other_rows_change_nothing_and_an_empty_history_gives_zeros(name, settings):
    module = encoder(name, **settings)
    together = interest(module, [[1, 2, 3, 4, 5], [], [7]])
    torch.testing.assert_close(together[:1], interest(module, [[1, 2, 3, 4, 5]], n_places=5))
    assert together[0].any()
    assert not together[1].any()
    assert not interest(module.train(), [[], []]).any()
    assert interest(module, [[3], []]).isfinite().all()


@pytest.mark.parametrize("name", ENCODERS)
def test_only_some_encoders_see_order(name):
    forwards, backwards = interest(encoder(name), [[1, 2, 3], [3, 2, 1]])
    assert torch.allclose(forwards, backwards, atol=1e-6) == (name in ("sum", "mean", "din"))


@pytest.mark.parametrize(
    ("name", "softmax", "factor"),
    [("sum", False, 2), ("mean", False, 1), ("din", False, 2), ("din", True, 1)],
)
def test_a_repeated_history_counts_twice_unless_it_is_normalised(name, softmax, factor):
    once, twice = interest(encoder(name, softmax=softmax), [[1, 2, 3], [1, 2, 3] * 2])
    torch.testing.assert_close(twice, factor * once)


def test_dice_follows_its_formula():
    dice, inputs = Dice(SIZE), 3 * ITEMS + 1
    dice.slopes.data.fill_(0.25)
    switch = ((inputs - inputs.mean(0)) / (inputs.var(0, correction=0) + 1e-8).sqrt()).sigmoid()
    torch.testing.assert_close(dice(inputs), switch * inputs + (1 - switch) * 0.25 * inputs)


def test_augru_is_frozen_without_attention_and_a_gru_with_all_of_it():
    dien, states = encoder("dien"), ITEMS.reshape(2, 5, SIZE)
    attention = torch.tensor([1.0, 1, 1, 0, 0]).expand(2, -1).unsqueeze(2)
    gru = torch.nn.GRU(SIZE, SIZE, batch_first=True)
    # Torch's second gate says what is kept, and the paper's what is updated.
    signs = torch.tensor([1.0, -1, 1]).repeat_interleave(SIZE)
    for side, linear in (("ih", dien.from_input), ("hh", dien.from_state)):
        gru.get_parameter(f"weight_{side}_l0").data = linear.weight.data * signs[:, None]
        gru.get_parameter(f"bias_{side}_l0").data = linear.bias.data.normal_() * signs
    torch.testing.assert_close(dien.evolve(states, attention), gru(states[:, :3])[0][:, -1])


def test_the_auxiliary_loss_rewards_states_that_point_to_the_next_event_and_ignores_padding():
    events, mask = torch.eye(8).reshape(2, 4, 8), torch.tensor([[True] * 4, [True, True, False, False]])
    states = 20 * events.roll(-1, dims=1) - 10
    assert next_event_loss(states, events, mask) < 0.001 < 19 < next_event_loss(-states, events, mask)
    assert next_event_loss(states, events, torch.zeros_like(mask)) == 0


@pytest.mark.parametrize("segment", [1, 3, 4])
def test_segments_with_a_memory_of_the_whole_past_equal_one_pass(segment):
    def states(segment, memory):
        torch.manual_seed(0)
        return TransformerXl(SIZE, n_heads=2, depth=2, segment=segment, memory=memory)(ITEMS[None])

    torch.testing.assert_close(states(segment, memory=10), states(10, memory=0))
    assert not torch.allclose(states(segment, memory=1), states(10, memory=0))


def test_no_gradient_flows_into_the_memory():
    events = ITEMS[None].clone().requires_grad_()
    TransformerXl(SIZE, n_heads=2, depth=1, segment=5, memory=5)(events)[:, 5:].sum().backward()
    assert (events.grad[0].abs().sum(dim=1) > 0).tolist() == [False] * 5 + [True] * 5


def test_the_side_tower_runs_once_for_each_id_and_equals_a_run_for_each_occurrence():
    tower, ids, store = SideTower(SIZE, 4), torch.tensor([3, 1, 3, 3 | HIDDEN, 0, 1]), ITEMS.clone()
    sizes = []
    tower.layers.register_forward_hook(lambda module, inputs, outputs: sizes.append(len(outputs)))
    results = [
        (outputs, *torch.autograd.grad(outputs.square().sum(), list(tower.parameters())))
        for outputs in (tower(ids, store), tower.layers(store[ids % HIDDEN]))
    ]
    torch.testing.assert_close(*results)
    assert sizes == [3, 6]
    assert torch.equal(store, ITEMS)
