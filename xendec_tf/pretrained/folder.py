"""The files of a model as `transformers` saves them, in a folder or on the Hugging Face Hub. None can run code."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from xendec_tf.core.errors import UserError

HUB = "hf://"
CONFIG = "config.json"
_CARD = "README.md"
_SAFETENSORS, _PICKLE = "model.safetensors", "pytorch_model.bin"
OWN_TOKENISER = "tokenization_*.py"  # never run; it only shows that the model reads its text in another way
_ALL_BUT_WEIGHTS = [
    CONFIG,
    _CARD,
    OWN_TOKENISER,
    "tokenizer*.json",
    "vocab.json",
    "*.spm",
    "spiece.model",
    "*.bpe.model",
]

Schema = TypeVar("Schema")


def is_public(name: str | Path) -> bool:
    """Whether this names a public model, and not a folder of ours. A CTranslate2 export has a config.json too."""
    ours = any(Path(name, file).exists() for file in ("run.json", "manifest.json", "xendec.json"))
    return str(name).startswith(HUB) or (Path(name, CONFIG).is_file() and not ours)


def exists(name: str) -> bool:
    """Whether a run or a public model is still there. One on the Hub does not move."""
    return name.startswith(HUB) or Path(name).exists()


def absolute(name: str | Path) -> str:
    """The name of a run or a public model, in a form that means the same from any folder."""
    return str(name) if str(name).startswith(HUB) else os.path.abspath(name)


@dataclasses.dataclass(frozen=True)
class Origin:
    """The public model that a run's weights started from."""

    name: str
    revision: str  # the Hub's commit, or for a folder a checksum of its weights
    licence: str  # as its model card names it
    tag: str = ""  # those that choose its languages, if it has several

    def __str__(self) -> str:
        tag = f", tag {self.tag}" if self.tag else ""
        limit = ", for non-commercial use only" if "-nc-" in self.licence else ""
        return f"{self.name} (revision {self.revision[:19]}, licence {self.licence}{limit}{tag})"


@dataclasses.dataclass(frozen=True)
class _Index:
    weight_map: dict[str, str]  # the file of each weight


class ModelFolder:
    """Opening one downloads its settings and tokenisers. Its weights are downloaded only when they are read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._repository, _, revision = name.removeprefix(HUB).partition("@")
        self._on_hub = name.startswith(HUB)
        self.path = self._download(_ALL_BUT_WEIGHTS, revision or None) if self._on_hub else Path(name)
        if not (self.path / CONFIG).is_file():
            raise UserError(f"{name} has no {CONFIG}; name a folder as transformers saves a model, or hf://OWNER/NAME")

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    def read(self, file: str) -> bytes:
        if not self.has(file):
            raise UserError(f"{self.name} has no {file}; save the model and its tokenizer into one folder")
        return (self.path / file).read_bytes()

    def read_json(self, file: str, schema: type[Schema]) -> Schema:
        try:
            return msgspec.json.decode(self.read(file), type=schema)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.damaged(file, error) from None

    def damaged(self, file: str, cause: object) -> UserError:
        remedy = f"delete {self.path.parents[1]}, and try again" if self._on_hub else "copy it again"
        return UserError(
            f"{file} of {self.name} is cut short or damaged ({' '.join(str(cause).split()):.120}); {remedy}"
        )

    def card(self, field: str) -> list[str]:
        """A field at the head of the model card, which holds one value or a list."""
        import yaml
        from huggingface_hub import ModelCard

        text = self.read(_CARD).decode("utf-8-sig", "replace") if self.has(_CARD) else ""
        try:
            with _quiet_hub():
                value = ModelCard(text, ignore_metadata_errors=True).data.get(field)
        except (yaml.YAMLError, ValueError, TypeError):
            return []
        values = value if isinstance(value, list) else [value]
        return ["no" if x is False else str(x) for x in values if x is not None]  # YAML reads Norwegian's code as false

    def origin(self) -> Origin:
        licence = ", ".join(self.card("license")) or "not stated"
        if self._on_hub:
            return Origin(HUB + self._repository, self.path.name, licence)
        digest = hashlib.sha256()
        for file in self._weight_files():
            with (self.path / file).open("rb") as opened:
                hashlib.file_digest(opened, lambda: digest)
        return Origin(self.path.resolve().name, f"sha256:{digest.hexdigest()}", licence)

    def weights(self) -> dict[str, np.ndarray]:
        """By their names in `transformers`, in float32."""
        found: dict[str, np.ndarray] = {}
        for file in self._weight_files():
            found |= self._read_pickle(file) if file.endswith(".bin") else self._read_safetensors(file)
        return found

    def _weight_files(self) -> list[str]:
        """Safetensors if there are any. A large model has several files, and an index of them."""
        for name in (_SAFETENSORS, _PICKLE):
            index = f"{name}.index.json"
            if self._on_hub and not self.has(name):
                stem, suffix = name.split(".")
                self._download([name, index, f"{stem}-*-of-*.{suffix}"], self.path.name)
            if self.has(name):
                return [name]
            if self.has(index):
                shards = sorted({Path(file).name for file in self.read_json(index, _Index).weight_map.values()})
                if missing := [file for file in shards if not self.has(file)]:
                    raise self.damaged(index, f"{missing[0]} is missing")
                return shards
        raise UserError(f"{self.name} has no weights: neither {_SAFETENSORS} nor {_PICKLE}")

    def _read_safetensors(self, file: str) -> dict[str, np.ndarray]:
        # Not at the top, since the install that only serves has neither.
        import ml_dtypes  # noqa: F401  (lets NumPy hold bfloat16)
        import safetensors

        try:
            with safetensors.safe_open(self.path / file, "np") as opened:
                return {name: np.asarray(opened.get_tensor(name), np.float32) for name in opened.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # the last two for unknown dtypes
            raise self.damaged(file, error) from None

    def _read_pickle(self, file: str) -> dict[str, np.ndarray]:
        from xendec_tf.pretrained import torch_file

        try:
            return torch_file.read(self.path / file)
        except Exception as error:  # a damaged pickle can raise anything
            raise self.damaged(file, error) from None

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        """The folder in the Hub's cache, which is named after the commit. Without a network, the cache alone serves."""
        import httpx2
        from huggingface_hub import errors, snapshot_download, utils

        shows_progress = patterns != _ALL_BUT_WEIGHTS and sys.stderr.isatty()
        try:
            with _quiet_hub(), contextlib.nullcontext() if shows_progress else utils.disable_progress_bars():
                return Path(snapshot_download(self._repository, revision=revision, allow_patterns=patterns))
        except errors.HFValidationError:
            raise UserError(f"{self.name} is no model's name; write it as hf://Helsinki-NLP/opus-mt-en-de") from None
        except errors.GatedRepoError:
            raise UserError(
                f"{self.name} is gated; accept its terms on its page on the Hub, and set HF_TOKEN to your token"
            ) from None
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            raise UserError(f"the Hub has no {self.name}; check the name, or set HF_TOKEN if it is private") from None
        except (OSError, httpx2.HTTPError, RuntimeError) as error:  # the last from hf_xet, which fetches large files
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"cannot download {self.name} ({cause:.200}); check the name and the network, or name a folder"
            ) from None


@contextlib.contextmanager
def _quiet_hub() -> Iterator[None]:
    """It warns of each kind of file that a model does not have, and of a card without metadata."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
