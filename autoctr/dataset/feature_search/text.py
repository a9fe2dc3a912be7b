"""Proposes numbers that are read off each column of text."""

from autoctr.dataset.feature_search.proposals import Proposals


def propose_from_text(proposals: Proposals) -> None:
    """No column has the role yet."""
