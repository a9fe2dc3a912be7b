"""Logs of a known policy, which shows some of each request's candidates."""

from dataclasses import dataclass

import numpy as np

from autoctr.api.off_policy import RequestLog


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def softmax(scores, temperature=1.0):
    odds = np.exp(scores / temperature)
    return odds / odds.sum(axis=1, keepdims=True)


def greedy(scores, epsilon=0.3):
    return epsilon / scores.shape[1] + (1 - epsilon) * (scores == scores.max(axis=1, keepdims=True))


def uniform(scores):
    return np.full(scores.shape, 1 / scores.shape[1])


def two_of(scores):
    """Two are shown, and each candidate with this chance."""
    return uniform(scores) + 0.5 * (uniform(scores) + softmax(scores))


def drawn(chances, random):
    """Systematic sampling, which shows each with its chance, and as many as those add up to."""
    ends = np.cumsum(chances, axis=1) + random.random((len(chances), 1))
    return np.floor(ends) > np.floor(ends - chances)


@dataclass(frozen=True)
class World:
    """Production and two models each see a candidate's logit through noise. The old one's scores tie."""

    policy: object = softmax
    n_candidates: int = 5
    level: float = -2.5
    noise: float = 0.5

    def requests(self, n_requests, random):
        shape = (n_requests, self.n_candidates)
        logits = self.level + 0.8 * random.normal(size=shape) + 0.5 * random.normal(size=(n_requests, 1))
        production, old, new = (logits + noise * random.normal(size=shape) for noise in (1, 1.5, self.noise))
        return sigmoid(logits), production, old.round(), new

    def truth(self, n_requests=400_000):
        """The click rates of the log, and of the old and the new model's top choices."""
        rates, production, *models = self.requests(n_requests, np.random.default_rng(0))
        shares = [self.policy(production), *(one == one.max(axis=1, keepdims=True) for one in models)]
        return [np.mean((one * rates).sum(axis=1) / one.sum(axis=1)) for one in shares]

    def log(self, n_requests, random):
        """A log and the two models' scores."""
        rates, production, old, new = self.requests(n_requests, random)
        chances = self.policy(production)
        outcomes = np.where(drawn(chances, random), random.random(rates.shape) < rates, np.nan)
        requests = np.arange(n_requests).repeat(self.n_candidates)
        log = RequestLog(requests, outcomes.ravel(), sigmoid(new).ravel(), chances.ravel())
        return log, old.ravel(), new.ravel()
