import torch
from hypothesis import given
from hypothesis import strategies as st

from autoctr.models.batch import Batch
from autoctr.models.embedding import Embedding
from autoctr.models.spec import FieldSize


@given(n_rows=st.integers(1, 200), sizes=st.lists(st.integers(1, 3000), min_size=1, max_size=4))
def test_the_kernel_finds_the_rows_that_torch_does_and_names_each_once(n_rows, sizes):
    torch.manual_seed(n_rows)
    embedding = Embedding(tuple(FieldSize(ids=size) for size in sizes), size=3, n_extras=0)
    ids = (4000 * torch.rand(n_rows, len(sizes)) ** 3).int()
    vectors, _, _ = embedding(Batch(ids, torch.zeros(0), {}, torch.zeros(n_rows)))
    assert torch.equal(vectors, embedding.rows(ids, slice(None))[:, :, :3])
    vectors.sum().backward()
    rows = embedding.table.grad._indices()[0]
    assert len(rows) == len(rows.unique())
