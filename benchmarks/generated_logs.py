"""Generated click logs whose true interactions and click probabilities are known."""

import numpy as np

from autoctr.io.sources.demo import GeneratedLog, draw_clicks, plant_interactions

_ARTICLES_A_DAY = 80
_N_TOPICS = 6


def planted_log(n_rows: int, n_fields: int, seed: int) -> GeneratedLog:
    """Generates fields of mixed sizes, with three pairs and one triple planted on fields of their own."""
    random = np.random.default_rng(seed)
    planted = [*random.choice([4, 6, 10, 20, 40], 6), *random.choice([4, 6, 8], 3)]
    sizes = [*planted, *random.choice([2, 3, 5, 12, 30, 100, 500, 2000], n_fields - len(planted))]
    places = random.permutation(n_fields)
    fields = {f"f{place:02}": int(sizes[list(places).index(place)]) for place in range(n_fields)}
    names = [f"f{place:02}" for place in places]
    groups = (names[0:2], names[2:4], names[4:6], names[6:9])
    return plant_interactions(
        fields, tuple(tuple(sorted(group)) for group in groups), n_rows, random, strength=0.6
    )


def pattern_log(n_rows: int, seed: int, n_patterns: int = 4, noise: float = 0.05) -> GeneratedLog:
    """Generates a log whose clicks need one value in each of four fields. Most other rows miss by one."""
    random = np.random.default_rng(seed)
    sizes = np.array([2, 2, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5])
    subsets: set[tuple[int, ...]] = set()
    while len(subsets) < n_patterns:
        subsets.add(tuple(sorted(random.choice(len(sizes), 4, replace=False))))
    fields = np.array(sorted(subsets))
    wanted = random.integers(sizes[fields])
    values = random.integers(sizes, size=(n_rows, len(sizes)))
    rows = np.arange(n_rows)
    pattern = random.integers(n_patterns, size=n_rows)
    values[rows[:, None], fields[pattern]] = wanted[pattern]
    broken = random.integers(5, size=n_rows)  # The fifth choice leaves the pattern whole.
    misses = rows[broken < 4]
    field = fields[pattern[misses], broken[misses]]
    values[misses, field] = (values[misses, field] + random.integers(1, sizes[field])) % sizes[field]
    matches = (values[:, fields] == wanted).all(axis=2).any(axis=1)
    columns = {f"f{index:02}": values[:, index] for index in range(len(sizes))}
    interactions = tuple(tuple(f"f{index:02}" for index in pattern) for pattern in fields)
    return draw_clicks(columns, np.where(matches, 1 - noise, noise), interactions, random)


def news_log(n_requests: int, n_days: float, seed: int, n_shown: int = 8) -> GeneratedLog:
    """Generates requests for articles that live for a day. Each one's appeal drifts, and fades with its age.

    Editors give some articles more room than others, and tend to be right.
    """
    random = np.random.default_rng(seed)
    n_articles = round((n_days + 1) * _ARTICLES_A_DAY)
    born = np.linspace(-1, n_days, n_articles)
    quality = random.normal(0, 0.7, n_articles)
    room = 0.5 * quality + random.normal(0, 0.7, n_articles)
    swings = random.normal(0, 0.12, (n_articles, 25)).cumsum(axis=1)
    topics = random.integers(_N_TOPICS, size=n_articles)
    tastes = random.normal(0, 0.5, (max(2, n_requests // 25), _N_TOPICS))

    days = np.sort(random.uniform(0, n_days, n_requests))
    alive = np.searchsorted(born, days)[:, None] - 1 - np.arange(_ARTICLES_A_DAY - 1)
    shown = np.argsort(-room[alive] - random.gumbel(size=alive.shape), axis=1)[:, :n_shown]
    articles = np.take_along_axis(alive, shown, axis=1).ravel()
    requests = np.repeat(np.arange(n_requests), n_shown)
    users = random.integers(len(tastes), size=n_requests)[requests]
    ages = days[requests] - born[articles]
    appeal = quality[articles] + swings[articles, (24 * ages).astype(int)] - 1.2 * ages
    logits = appeal + tastes[users, topics[articles]] + random.normal(-2, 0.3, n_requests)[requests]
    columns = {
        "time": np.datetime64("2026-03-02") + (86_400 * days[requests]).astype("timedelta64[s]"),
        "request_id": requests,
        "user_id": users,
        "article_id": articles,
        "topic": np.char.add("t", topics[articles].astype(str)),
    }
    return draw_clicks(columns, 1 / (1 + np.exp(-logits)), (("user_id", "topic"),), random)
