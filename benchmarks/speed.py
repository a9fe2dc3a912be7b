"""Times training steps beside FuxiCTR's and plain torch's, in turns, on one thread."""

import json
import statistics

import numpy as np
import torch

from autoctr.models.batch import Feed
from autoctr.models.network import score
from autoctr.training.metrics import loss
from autoctr.training.recipe import Runtime
from benchmarks.cache import print_table
from benchmarks.speed_peers import fuxictr, sparse_adam
from benchmarks.steps import (
    FEW_IDS,
    LARGE_MLP,
    SMALL_MLP,
    Case,
    Contestant,
    dense_step,
    our_step,
    seconds_per_step,
)

CASES = {
    "large": Case(LARGE_MLP),
    "small": Case(SMALL_MLP),
    "autofm": Case(None),
    "few_ids_large": Case(LARGE_MLP, FEW_IDS),
    "few_ids_small": Case(SMALL_MLP, FEW_IDS),
    "few_ids_l2": Case(SMALL_MLP, FEW_IDS, l2=1e-3),
}
N_TURNS = 7
STEPS_PER_TURN = {"autoctr": 16, "FuxiCTR": 2, "SparseAdam": 8, "dense": 16}
N_LEARNING_STEPS = 64


def contestants(case: Case) -> dict[str, Contestant]:
    """SparseAdam has no penalty on the whole table."""
    network = case.network()
    ours = Contestant(
        our_step(case, network, Runtime()), lambda rows: score(network, Feed(rows, network.spec))
    )
    return {"autoctr": ours, "FuxiCTR": fuxictr(case)} | (
        {} if case.l2 else {"SparseAdam": sparse_adam(case)}
    )


def rows_per_second(case: Case) -> dict[str, float]:
    """Each contestant's, and that of the dense net alone if there is one. The first turn is a warm-up."""
    steps = {name: contestant.step for name, contestant in contestants(case).items()}
    steps |= {"dense": dense_step(case)} if case.mlp else {}
    turns = [
        {name: seconds_per_step(step, STEPS_PER_TURN[name]) for name, step in steps.items()}
        for _ in range(1 + N_TURNS)
    ]
    return {name: case.batch_rows / statistics.median(turn[name] for turn in turns[1:]) for name in steps}


def losses_after_one_pass(case: Case) -> list[float]:
    """Each contestant's log loss on other rows, after that of the click rate alone."""
    rows = case.rows(n_batches=16, seed=1)
    logits = [np.full(len(rows), rows.task.constant_logit(rows))]
    for contestant in contestants(case).values():
        for _ in range(N_LEARNING_STEPS):
            contestant.step()
        with torch.no_grad():
            logits.append(contestant.logits(rows).numpy())
    return [loss(rows, side, "logloss") for side in logits]


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    table = []
    results = {}
    for name, case in CASES.items():
        rates = rows_per_second(case)
        ours = rates["autoctr"]
        peers = [
            f"{rates[peer]:,.0f} ({ours / rates[peer]:.1f})" if peer in rates else ""
            for peer in ("FuxiCTR", "SparseAdam")
        ]
        share = f"{ours / rates['dense']:.0%}" if case.mlp else ""
        table.append([case, f"{sum(case.field_sizes):,}", f"{ours:,.0f}", *peers, share])
        results[f"{name}_rows_per_second"] = round(ours)
        results[f"{name}_vs_fuxictr"] = round(ours / rates["FuxiCTR"], 2)
    headings = [
        "model",
        "ids",
        "autoctr",
        "FuxiCTR (our lead)",
        "SparseAdam (our lead)",
        "of the dense net alone",
    ]
    print_table("Training rows a second, at batch 4096 on one thread", headings, table)
    table = [
        [case, f"{sum(case.field_sizes):,}", *(f"{final:.4f}" for final in losses_after_one_pass(case))]
        for case in (CASES["small"], CASES["few_ids_small"])
    ]
    headings = ["model", "ids", "the click rate", "autoctr", "FuxiCTR", "SparseAdam"]
    print_table(f"Log loss on other rows after {N_LEARNING_STEPS} steps", headings, table)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
