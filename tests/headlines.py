"""Logs with text, and a tiny sentence encoder."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr.schema import Column
from autoctr.values.texts import to_texts

WORDS = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdfgklmnprst", "aeiou")]
LURES = WORDS[:40]
_N_TELLING = 2 * len(LURES)


def texts_of(cells):
    return to_texts(pa.array(cells, pa.string()), Column(name="text", role="text"))


def sentences(n_rows, seed=0):
    """Returns them, and what each adds to the log-odds: one word decides, by being a lure or not."""
    random = np.random.default_rng(seed)
    telling = random.integers(_N_TELLING, size=n_rows)
    others = (
        _N_TELLING + random.zipf(1.3, random.integers(3, 8)) % (len(WORDS) - _N_TELLING)
        for _ in range(n_rows)
    )
    cells = [
        " ".join(WORDS[word] for word in random.permutation([first, *rest])).capitalize()
        for first, rest in zip(telling, others, strict=True)
    ]
    return cells, np.where(telling < len(LURES), 1.0, -1.0)


def feed(n_rows=2000, seed=0):
    """Nearly every headline is shown once."""
    random = np.random.default_rng([seed, 1])
    cells, appeals = sentences(n_rows, seed)
    log = pd.DataFrame({"site": random.choice(list("abcd"), n_rows), "headline": cells})
    return log.assign(click=(random.logistic(size=n_rows) < 1.5 * appeals) * 1)


def experiments(n_experiments=300, effect=0.1, seed=0):
    """Counted rows, whose rates differ far more between experiments than between their four headlines."""
    random = np.random.default_rng([seed, 2])
    numbers = np.arange(n_experiments).repeat(4)
    cells, appeals = sentences(len(numbers), seed)
    rates = 0.02 * np.exp(random.normal(0, 0.8, n_experiments)[numbers] + effect * appeals)
    return pd.DataFrame(
        {
            "week": pd.Timestamp("2024-01-07") + pd.to_timedelta(7 * (numbers // 10), "D"),
            "experiment": [f"e{number}" for number in numbers],
            "image": [f"i{row // 2}" for row in range(len(numbers))],
            "headline": cells,
            "impressions": 3000,
            "clicks": random.binomial(3000, rates),
        }
    )


def write_encoder(folder):
    """A BERT of one untrained layer, in which a lure's vector has a large first number."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    bert = BertModel(BertConfig(vocab_size=len(tokens), **sizes))
    bert.embeddings.word_embeddings.weight.data[[tokens.index(word) for word in LURES], 0] = 1
    bert.save_pretrained(folder)
    BertTokenizer({token: place for place, token in enumerate(tokens)}).save_pretrained(folder)
    SentenceTransformer(str(folder), device="cpu", local_files_only=True).save(
        str(folder), create_model_card=False
    )
    return folder
