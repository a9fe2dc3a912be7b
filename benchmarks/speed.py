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
    best_flops,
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
STEPS_PER_TURN = {"autoctr": 8, "FuxiCTR": 1, "SparseAdam": 4, "SparseAdam, bf16": 8}
PEERS = list(STEPS_PER_TURN)[1:]
N_LEARNING_STEPS = 64


def contestants(case: Case) -> dict[str, Contestant]:
    """SparseAdam has no penalty on the whole table."""
    network = case.network()
    ours = Contestant(
        our_step(case, network, Runtime()), lambda rows: score(network, Feed(rows, network.spec))
    )
    return {"autoctr": ours, "FuxiCTR": fuxictr(case)} | (
        {}
        if case.l2
        else {"SparseAdam": sparse_adam(case), "SparseAdam, bf16": sparse_adam(case, is_bf16=True)}
    )


def rows_per_second(case: Case) -> dict[str, float]:
    """Each contestant's. The first turn is a warm-up."""
    steps = {name: contestant.step for name, contestant in contestants(case).items()}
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
    all_rates = {}
    limit = 0.0
    for name, case in CASES.items():
        all_rates[name] = rows_per_second(case)
        limit = max(limit, best_flops())
    for name, case in CASES.items():
        rates = all_rates[name]
        ours = rates["autoctr"]
        peers = [f"{rates[peer]:,.0f} ({ours / rates[peer]:.1f})" if peer in rates else "" for peer in PEERS]
        share = f"{ours * case.flops_per_row / limit:.0%}" if case.mlp else ""
        table.append([case, f"{sum(case.field_sizes):,}", f"{ours:,.0f}", *peers, share])
        results[f"{name}_rows_per_second"] = round(ours)
        results[f"{name}_vs_fuxictr"] = round(ours / rates["FuxiCTR"], 2)
    headings = [
        "model",
        "ids",
        "autoctr",
        *(f"{peer} (our lead)" for peer in PEERS),
        f"of the limit, {limit / 1e9:.0f} GFLOPS",
    ]
    print_table("Training rows a second, at batch 4096 on one thread", headings, table)
    table = [
        [case, f"{sum(case.field_sizes):,}", *(f"{final:.4f}" for final in losses_after_one_pass(case))]
        for case in (CASES["few_ids_large"], CASES["few_ids_small"])
    ]
    headings = ["model", "ids", "the click rate", "autoctr", *PEERS]
    print_table(f"Log loss on other rows after {N_LEARNING_STEPS} steps", headings, table)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
