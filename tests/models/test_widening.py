import numpy as np
import pytest
import torch

from autoctr.models.network import Network, NetworkPredictor
from autoctr.models.widening import widened
from autoctr.tuning.record.findings import Findings
from autoctr.tuning.space.settings import TrialSettings


@pytest.mark.parametrize("model", ["deepfm", "dcnv2", "cross > mlp", "ipnn", "lr"])
def test_a_wider_network_with_more_ids_starts_as_the_same_function(model, prepared):
    data = prepared.dataset

    def network(width, min_count):
        parameters = {"model": model, "mlp.width": width, "mlp.norm": "batch", "min_count": min_count}
        return Network(TrialSettings.from_parameters(parameters).network(data, Findings())).eval()

    torch.manual_seed(0)
    old = network(16, 30)
    for weights in old.parameters():
        weights.data.normal_(std=0.5)
    new = widened(old, network(48, 1))
    assert len(new.embedding.table) > len(old.embedding.table)
    before, after = (NetworkPredictor(one).logits(data.valid) for one in (old, new))
    assert np.ptp(before) > 0.1
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-4)
