"""A pretrained sentence encoder. A model carries its files, so only a search ever asks the hub for them."""

import hashlib
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from autoctr.errors import InputError
from autoctr.features.built import Built
from autoctr.features.feature import Arrays
from autoctr.tasks.task import Array
from autoctr.values.texts import Texts

ENCODER_PACKAGES = ("sentence-transformers", "tokenizers", "transformers")
"""What a model with an encoder needs, beyond what all do."""
MAX_CACHED_TEXTS = 50_000
_MAX_LOADED = 2
_BATCH_TEXTS = 64

_LOCK = threading.Lock()
"""A tokenizer cannot be shared by threads."""
_loaded: "OrderedDict[str, _Loaded]" = OrderedDict()


class TextVectors(NamedTuple):
    vectors: Array
    """One for each distinct text, of length 1, or of zeros where the text is missing."""
    codes: Array
    """Each row's place among them."""


@dataclass(kw_only=True, eq=False)
class SentenceEncoder(Built, kind="sentence_encoder"):
    """Its arrays are the encoder's files. It is its own value, so that all columns of text share them."""

    digest: str

    @classmethod
    def open(cls, place: str) -> Self:
        """From a folder, or by its name on the Hugging Face hub."""
        with tempfile.TemporaryDirectory() as scratch:
            model = _opened(place)
            with _without_progress_bars():
                model.save(scratch, create_model_card=False)
            paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
            files = {path.relative_to(scratch).as_posix(): np.fromfile(path, np.uint8) for path in paths}
        digest = hashlib.sha256()
        for content in files.values():
            digest.update(content.data)
        return cls(name="the text encoder", of=(), digest=digest.hexdigest()).with_arrays(files)

    def apply(self) -> Self:
        return self

    def encode(self, texts: Sequence[str]) -> Array:
        with _LOCK:
            _loaded[self.digest] = loaded = _loaded.pop(self.digest, None) or _Loaded(self.arrays)
            if len(_loaded) > _MAX_LOADED:
                _loaded.popitem(last=False)
            return loaded.encode(texts)


class SentenceVectors(Built, kind="sentence_vectors"):
    def apply(self, encoder: SentenceEncoder, values: Array) -> TextVectors:
        texts = Texts.cast(values)
        return TextVectors(texts.once(encoder.digest, encoder.encode), texts.codes)


class _Loaded:
    """An encoder in memory, with the vectors of the texts that it was last asked for."""

    def __init__(self, files: Arrays) -> None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            for name, content in files.items():
                path = (Path(scratch) / name).resolve()
                if not path.is_relative_to(Path(scratch).resolve()):
                    raise InputError(f"the model is damaged: its text encoder has a file named {name!r}")
                path.parent.mkdir(parents=True, exist_ok=True)
                content.tofile(path)
            self._model = _opened(scratch)
        self._width = self._model.get_embedding_dimension()
        self._cache: OrderedDict[str, Array] = OrderedDict()

    def encode(self, texts: Sequence[str]) -> Array:
        cache = self._cache
        if new := [text for text in dict.fromkeys(texts) if text and text not in cache]:
            # Copies, so that one vector does not keep all of its batch in memory.
            cache.update(zip(new, map(np.copy, self._vectors(new)), strict=True))
        vectors = np.zeros((len(texts), self._width), np.float32)
        for place, text in enumerate(texts):
            if text:
                vectors[place] = cache[text]
                cache.move_to_end(text)
        while len(cache) > MAX_CACHED_TEXTS:
            cache.popitem(last=False)
        return vectors

    def _vectors(self, texts: list[str]) -> Array:
        return self._model.encode(
            texts, batch_size=_BATCH_TEXTS, normalize_embeddings=True, show_progress_bar=False
        )


def require_library() -> None:
    if find_spec("sentence_transformers") is None:
        raise InputError(
            "a text encoder needs sentence-transformers: install autoctr with its extra, `.[text]`"
        )


def _opened(place: str) -> Any:
    require_library()
    is_folder = Path(place).is_dir()
    if not is_folder and (Path(place).is_absolute() or place.startswith(".") or Path(place).exists()):
        raise InputError(f"the text encoder {place!r} is not a folder")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from sentence_transformers import SentenceTransformer

    try:
        with _without_progress_bars():
            # The CPU's single precision gives the same vectors wherever the model is served.
            model = SentenceTransformer(
                place, device="cpu", trust_remote_code=False, local_files_only=is_folder
            )
        return model.float()
    except Exception as error:  # The hub, the tokenizers and the models each have errors of their own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load the text encoder {place!r}; give the folder of a sentence-transformers model, or "
            f"its name on the Hugging Face hub, such as sentence-transformers/all-MiniLM-L6-v2\n  {cause}"
        ) from None


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    from transformers.utils import logging

    were_shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            logging.enable_progress_bar()
