import torch
from hypothesis import given
from hypothesis import strategies as st

from autoctr.models.batch import PADDING, Batch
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


@given(
    n_rows=st.integers(1, 40), size=st.integers(0, 35), n_extras=st.integers(0, 20), is_whole=st.booleans()
)
def test_the_kernels_average_lists_as_torch_does(n_rows, size, n_extras, is_whole):
    torch.manual_seed(n_rows)
    embedding = Embedding(
        (FieldSize(ids=4, tokens=9), FieldSize(ids=7), FieldSize(ids=2, tokens=5)), size, n_extras
    )
    embedding.may_name_all_rows = is_whole
    is_padding = torch.arange(6) >= torch.randint(7, (2, n_rows, 1))
    tokens = torch.randint(12, is_padding.shape, dtype=torch.int32).masked_fill(is_padding, PADDING)
    ids = torch.randint(9, (n_rows, 3), dtype=torch.int32)
    batch = Batch(ids, torch.zeros(0), {0: tokens[0], 2: tokens[1]}, torch.zeros(n_rows))

    def outputs_and_gradient():
        outputs = embedding(batch)
        total = sum((100 * output).sin().sum() for output in outputs) / 100
        return outputs, torch.autograd.grad(total, embedding.table)[0].to_dense()

    by_numba = outputs_and_gradient()
    embedding.lookup = lambda rows: embedding.table[rows]
    torch.testing.assert_close(by_numba, outputs_and_gradient(), atol=1e-4, rtol=1e-4)
