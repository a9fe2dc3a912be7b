"""An actor-critic policy that builds each next cross of the set, one field at a time."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.nn import functional

from autoctr.rows import FieldTuple
from autoctr.tasks.task import Array
from autoctr.training.optimisers import Adam
from autoctr.tuning.interactions.proposers import Proposer
from autoctr.tuning.record.findings import FoundTuple

N_ACTION_FEATURES = 2
_N_ELITES = 4
_HIDDEN = 64
_LEARNING_RATE = 0.003
_INITIAL_FEATURE_WEIGHT = 2.0
_ENTROPY_BONUS = 0.1
_LOGIT_BOUND = 4.0
"""Keeps every allowed action possible: a policy sure of its favourites would propose nothing new."""
_UPDATES = 4
"""Each batch gets this many gradient steps: an evaluation costs far more than a step does."""
_SMALLEST_SCALE = 2e-4
"""Savings are scaled by the largest of their round, unless that is noise, which should teach nothing."""


class Elites:
    """Keeps the best crosses. A network would need many evaluations to learn them, and these take one."""

    def __init__(self, n_fields: int, smallest_saving: float) -> None:
        self._n_fields = n_fields
        self._smallest_saving = smallest_saving
        self._savings: dict[FieldTuple, float] = {}
        self._rank()

    def add(self, crosses: Iterable[FieldTuple], savings: Iterable[float]) -> None:
        self._savings |= self._worth_keeping(dict(zip(crosses, savings, strict=True)))
        self._rank()

    def discount(self, chosen: FieldTuple) -> None:
        """Lower the savings of crosses that overlap a chosen one, since they owed much to it."""
        for cross in self._savings:
            n_shared = len(set(cross) & set(chosen))
            self._savings[cross] /= 4 ** max(0, n_shared - 1)
        self._savings = self._worth_keeping(self._savings)
        self._rank()

    def action_features(self, cross: FieldTuple) -> Array:
        """Return [fields, features]: the relative saving of the best elite that holds each field.

        For the first feature that elite must hold all of `cross` too; for the second it may lack one field.
        """
        n_lacking = len(cross) - self._members[:, list(cross)].sum(axis=1, keepdims=True)
        savings = self._members * self._relative_savings
        features = [np.where(n_lacking <= n_allowed, savings, 0) for n_allowed in range(N_ACTION_FEATURES)]
        return np.stack(features, axis=2).max(axis=0, initial=0)

    def _worth_keeping(self, savings: dict[FieldTuple, float]) -> dict[FieldTuple, float]:
        return {cross: saving for cross, saving in savings.items() if saving > self._smallest_saving}

    def _rank(self) -> None:
        elites = sorted(self._savings, key=self._savings.__getitem__, reverse=True)[:_N_ELITES]
        self._members = np.zeros((len(elites), self._n_fields), np.float32)
        self._relative_savings = np.zeros((len(elites), 1), np.float32)
        for place, cross in enumerate(elites):
            self._members[place, list(cross)] = 1
            self._relative_savings[place] = self._savings[cross] / self._savings[elites[0]]


class ActorCritic(nn.Module):
    """Reads the chosen crosses' mean and the cross under way. The last action ends the cross."""

    def __init__(self, n_fields: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2 * n_fields, _HIDDEN), nn.ReLU())
        self.actor = nn.Linear(_HIDDEN, n_fields + 1)
        self.critic = nn.Linear(_HIDDEN, 1)
        self.feature_weights = nn.Parameter(torch.full((N_ACTION_FEATURES,), _INITIAL_FEATURE_WEIGHT))
        for weight in (*self.actor.parameters(), *self.critic.parameters()):
            nn.init.zeros_(weight)

    def forward(self, states: Tensor, action_features: Tensor, allowed: Tensor) -> tuple[Categorical, Tensor]:
        hidden = self.body(states)
        preferences = self.actor(hidden) + functional.pad(action_features @ self.feature_weights, (0, 1))
        logits = _LOGIT_BOUND * (preferences / _LOGIT_BOUND).tanh()
        # Ending competes with all fields at once, so that a new policy tries every length.
        logits[:, -1] += allowed[:, :-1].sum(dim=1).clamp(min=1).log()
        policy = Categorical(logits=logits.masked_fill(~allowed, -torch.inf), validate_args=False)
        return policy, self.critic(hidden).squeeze(1)


@dataclass
class _Episode:
    cross: FieldTuple = ()
    states: list[np.ndarray] = field(default_factory=list)
    action_features: list[np.ndarray] = field(default_factory=list)
    allowed: list[list[bool]] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)


class PolicyProposer(Proposer, method="rl"):
    """A cross's reward is what it saves on top of the set so far, so rewards sum to the set's saving."""

    def __init__(self, n_fields: int, max_fields: int, seed: int) -> None:
        super().__init__(n_fields, max_fields, seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network = ActorCritic(n_fields)
        # Torch's optimiser classes import its compiler, which takes seconds.
        self._moments = [Adam().start(weights) for weights in self.network.parameters()]
        self._n_steps = 0
        self._elites = Elites(n_fields, _SMALLEST_SCALE)
        self._episodes: list[_Episode] = []
        self._n_chosen = 0
        self._scale = _SMALLEST_SCALE

    def propose(self, n: int, chosen: Sequence[FieldTuple], known: Container[FieldTuple]) -> list[FieldTuple]:
        if len(chosen) != self._n_chosen:
            self._n_chosen = len(chosen)
            self._scale = _SMALLEST_SCALE
            self._elites.discount(chosen[-1])
        context = np.mean([self._one_hot(cross) for cross in chosen or [()]], axis=0)
        finished: dict[FieldTuple, _Episode] = {}
        # Where the policy's favourites are all known, it gives way to chance.
        for inverse_temperature in (1, 1, 1, 0.5, 0.25, 0, 0, 0):
            for episode in self._roll_out(n, context, known, inverse_temperature):
                finished.setdefault(episode.cross, episode)
            if len(finished) >= n:
                break
        self._episodes = list(finished.values())[:n]
        return [episode.cross for episode in self._episodes]

    def learn(self, savings: Sequence[float]) -> None:
        self._scale = max(self._scale, *savings)
        episodes = self._episodes
        rewards = torch.tensor(savings).clamp(min=0) / self._scale
        self._elites.add([episode.cross for episode in episodes], savings)
        returns = rewards.repeat_interleave(torch.tensor([len(episode.actions) for episode in episodes]))
        states = torch.tensor(np.concatenate([episode.states for episode in episodes]))
        action_features = torch.tensor(np.concatenate([episode.action_features for episode in episodes]))
        allowed = torch.tensor([mask for episode in episodes for mask in episode.allowed])
        actions = torch.tensor([action for episode in episodes for action in episode.actions])
        for _ in range(_UPDATES):
            policy, values = self.network(states, action_features, allowed)
            advantages = _standardised(returns - values.detach())
            actor_loss = -(advantages * policy.log_prob(actions) + _ENTROPY_BONUS * policy.entropy()).mean()
            self._descend(actor_loss + 0.5 * (returns - values).square().mean())

    def warm_start(self, candidates: Sequence[FoundTuple]) -> None:
        sure = [candidate for candidate in candidates if candidate.saving.exceeds()]
        self._elites.add([found.fields for found in sure], [found.saving.loss_saved for found in sure])

    def allowed_actions(self, cross: FieldTuple, known: Container[FieldTuple]) -> list[bool]:
        """Forbid a field twice, a cross of one field, and ending on a cross that is already scored."""
        is_last = len(cross) == self.max_fields - 1
        additions = [
            len(cross) < self.max_fields
            and added not in cross
            and not (is_last and tuple(sorted((*cross, added))) in known)
            for added in range(self.n_fields)
        ]
        return [*additions, len(cross) >= 2 and cross not in known]

    def _descend(self, loss: Tensor) -> None:
        weights: list[Tensor] = list(self.network.parameters())
        gradients = list(torch.autograd.grad(loss, weights))
        self._n_steps += 1
        with torch.no_grad():
            Adam().step(weights, gradients, self._moments, _LEARNING_RATE, self._n_steps)

    @torch.no_grad()
    def _roll_out(
        self, n: int, context: np.ndarray, known: Container[FieldTuple], inverse_temperature: float
    ) -> list[_Episode]:
        running = [_Episode() for _ in range(n)]
        finished: list[_Episode] = []
        while running:
            for episode in running:
                episode.states.append(np.concatenate([context, self._one_hot(episode.cross)]))
                episode.action_features.append(self._elites.action_features(episode.cross))
                episode.allowed.append(self.allowed_actions(episode.cross, known))
            running = [episode for episode in running if any(episode.allowed[-1])]
            if not running:
                break
            states = torch.tensor(np.stack([episode.states[-1] for episode in running]))
            action_features = torch.tensor(np.stack([episode.action_features[-1] for episode in running]))
            allowed = torch.tensor([episode.allowed[-1] for episode in running])
            policy, _ = self.network(states, action_features, allowed)
            scores = inverse_temperature * policy.logits.numpy().clip(-1e3) + self.random.gumbel(
                size=allowed.shape
            )
            actions = np.where(allowed, scores, -np.inf).argmax(axis=1)
            still_running: list[_Episode] = []
            for episode, action in zip(running, actions.tolist(), strict=True):
                episode.actions.append(action)
                if action < self.n_fields:
                    episode.cross = tuple(sorted((*episode.cross, action)))
                if action == self.n_fields or len(episode.cross) == self.max_fields:
                    finished.append(episode)
                else:
                    still_running.append(episode)
            running = still_running
        return finished

    def _one_hot(self, cross: FieldTuple) -> np.ndarray:
        vector = np.zeros(self.n_fields, np.float32)
        vector[list(cross)] = 1
        return vector


def _standardised(rewards: Tensor) -> Tensor:
    """Standardise rewards of 0 to 1. Where they hardly differ, the result stays near zero."""
    return (rewards - rewards.mean()) / (rewards.std(correction=0) + 0.1)
