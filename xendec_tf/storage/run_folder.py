"""Reads and writes a run folder. Translating needs only that folder: neither gin nor the data."""

import dataclasses
import filecmp
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xendec_tf.core import files
from xendec_tf.core.batch import CONTROL_PIECES
from xendec_tf.core.decoding_config import PUBLIC, Decoding
from xendec_tf.core.errors import DamagedError, UserError
from xendec_tf.pretrained import padding
from xendec_tf.pretrained.folder import Origin, absolute, exists, is_public
from xendec_tf.pretrained.model import PublicModel
from xendec_tf.storage.checkpoints import WEIGHTS, Checkpoints, Progress
from xendec_tf.text import languages
from xendec_tf.text import vocabulary as vocabularies
from xendec_tf.text.languages import Direction
from xendec_tf.text.processor import TextProcessor
from xendec_tf.text.vocabulary import Vocabulary

if TYPE_CHECKING:  # a run is opened without TensorFlow
    import tensorflow as tf

    from xendec_tf.layers.config import Model
    from xendec_tf.layers.transformer import Transformer

FORMAT = 4  # it adds a vocabulary's directions. A run without them is written as format 3
DESCRIPTION, CONFIG, EVENTS = "run.json", "config.gin", "tensorboard"
REVERSE_SHARE = "Batching.reverse_share"  # the one setting of training that matters later: above 0, both directions


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """What translating needs of a run or an export, beside the weights."""

    folder: Path
    decoding: Decoding
    vocabulary: Vocabulary
    source_lang: str  # of a multilingual model, several codes between commas, until it is turned `towards` a direction
    target_lang: str
    processor: TextProcessor

    def __post_init__(self) -> None:
        if len(self.directions) == 1:
            object.__setattr__(self, "vocabulary", self.vocabulary.towards(self.directions[0]))

    @property
    def directions(self) -> list[Direction]:
        return languages.directions(self.source_lang, self.target_lang) or [(self.source_lang, self.target_lang)]

    def towards(self, source_lang: str = "", target_lang: str = "") -> Self:
        """The model in the one direction that these codes leave."""
        source_lang, target_lang = languages.choose(self.directions, source_lang, target_lang)
        return dataclasses.replace(self, source_lang=source_lang, target_lang=target_lang)


@dataclasses.dataclass(frozen=True)
class Run(StoredModel):
    model_settings: dict[str, Any]  # the fields of `Model`; those that an older format lacks have their defaults
    data_dir: str = ""
    identity: dict[str, Any] = dataclasses.field(default_factory=dict)  # what a resumed run must share with this one
    settings: dict[str, str] = dataclasses.field(default_factory=dict)  # every gin parameter, as last trained with
    origin: Origin | None = None

    @classmethod
    def open(cls, folder: Path, **decoding: Any) -> "Run":
        """Keywords override the stored `Decoding` settings."""
        if not (folder / DESCRIPTION).is_file():
            raise UserError(f"{folder} is not a run folder: it has no {DESCRIPTION}")
        stored = files.read_json(folder / DESCRIPTION, FORMAT)
        fields = {"folder": folder, "model_settings": stored.get("model"), "processor": stored}
        run = files.typed(stored | fields | {"vocabulary": load_vocabulary(folder, stored)}, cls, folder / DESCRIPTION)
        return dataclasses.replace(run, decoding=run.decoding.given(**decoding))

    def describe(self) -> dict[str, Any]:
        """What run.json and an export's xendec.json both say."""
        return {
            "source_lang": self.source_lang,
            "target_lang": self.target_lang,
            "decoding": dataclasses.asdict(self.decoding),
            "vocabulary_sha256": self.vocabulary.fingerprint,
            "data_dir": self.data_dir,
            "origin": self.origin and dataclasses.asdict(self.origin),
            **dataclasses.asdict(self.processor),
        }

    def write(self, config: str | None) -> None:
        with files.replacing(self.folder / vocabularies.FILE_NAME) as file:
            file.write(self.vocabulary.model)
        if config is not None:
            with files.replacing(self.folder / CONFIG) as file:
                file.write(config.encode())
        version = FORMAT if self.vocabulary.prefixes else 3
        own = {"model": self.model_settings, "identity": self.identity, "settings": self.settings}
        files.write_json(self.folder / DESCRIPTION, {"format": version, **self.describe(), **own})

    def write_weights_only(self, network: "Transformer") -> None:
        """Makes `folder` a run to hand on: one checkpoint, with no optimizer state and no path of this machine."""
        require_empty(self.folder)
        settings = {name: value for name, value in self.settings.items() if name == REVERSE_SHARE}
        with files.staging(self.folder.resolve()) as partial:
            run = dataclasses.replace(self, folder=partial, data_dir="", identity={}, settings=settings)
            run.write(config=None)
            run.checkpoints.save(Progress(), ((name, x.numpy()) for name, x in network.named_weights().items()), None)

    @property
    def name(self) -> str:
        """What `--init_from` takes to start from this run."""
        return absolute(self.folder)

    @property
    def weights_only(self) -> bool:
        """Whether the run was handed on, so that it can start another but cannot be resumed."""
        return not self.identity

    def number(self, setting: str, default: float) -> float:
        """The value of a numeric gin parameter."""
        try:
            return float(self.settings.get(setting, default))
        except ValueError:
            raise DamagedError(f"{self.folder / DESCRIPTION} is damaged ({setting} is no number)") from None

    @property
    def model(self) -> "Model":
        from xendec_tf.layers.config import Model

        return files.typed(vars(Model()) | self.model_settings, Model, self.folder / DESCRIPTION)

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    def restore(self, checkpoint: str | int, weights: Mapping[str, "tf.Variable"]) -> str:
        """Sets the weights, and says where they came from."""
        place = self.checkpoints.restore(checkpoint, weights)
        self.mute_padding(weights)
        return str(place)

    def mute_padding(self, weights: Mapping[str, "tf.Variable"]) -> None:
        if self.vocabulary.one_way and self.model.positions == "marian":
            padding.mute(weights["tables/bias"])

    def network(self, checkpoint: str | int = "best") -> "Transformer":
        from xendec_tf.layers.transformer import blank_network

        network = blank_network(self.model, self.vocabulary.size)
        self.restore(checkpoint, network.named_weights())
        return network


@dataclasses.dataclass(frozen=True, kw_only=True)
class PublicRun(Run):
    """A public model, as the run that `convert` would write. It has one set of weights, and no folder of its own."""

    public: PublicModel

    @classmethod
    def load(
        cls, name: str, source_lang: str, target_lang: str, processor: TextProcessor, tag: str = "", teach: bool = False
    ) -> "PublicRun":
        """Downloads no weights. With `teach`, a direction that the model lacks gets a prefix, for training."""
        codes = languages.standard_list(source_lang), languages.standard_list(target_lang)
        public = PublicModel(name, *codes, processor, tag, teach)
        decoding = dataclasses.replace(PUBLIC, allow_unknown=processor.protection is None)  # as the original does
        fields = decoding, public.vocabulary, *codes, processor, public.settings
        return cls(Path(name), *fields, origin=public.origin(), public=public)

    @property
    def name(self) -> str:
        return absolute(self.public.folder.name)

    @property
    def model(self) -> "Model":
        return public_shape(self.public.folder.name, self.model_settings)

    def network(self, checkpoint: str | int = "best") -> "Transformer":
        """Reads the weights first, so that a damaged config.json cannot ask for a network that fills the memory."""
        from xendec_tf.layers.transformer import blank_network, parameter_count

        model = self.model
        arrays = self.public.weights()
        if sum(array.size for array in arrays.values()) != parameter_count(model, self.vocabulary.size):
            raise self.public.misfit("its sizes")
        network = blank_network(model, self.vocabulary.size)
        self._assign(arrays, network.named_weights())
        return network

    def restore(self, checkpoint: str | int, weights: Mapping[str, "tf.Variable"]) -> str:
        self._assign(self.public.weights(), weights)
        return str(self.origin)

    def _assign(self, arrays: dict[str, Any], weights: Mapping[str, "tf.Variable"]) -> None:
        for name in sorted(arrays.keys() | weights.keys()):
            if name not in arrays or name not in weights or arrays[name].shape != weights[name].shape:
                raise self.public.misfit(name)
            weights[name].assign(arrays.pop(name))
        self.mute_padding(weights)


def open_start(name: str, source_lang: str, target_lang: str, processor: TextProcessor) -> Run:
    """What `--init_from` names: a run, or a public model for these languages and this treatment of text."""
    if is_public(name):
        return PublicRun.load(name, source_lang, target_lang, processor, teach=True)
    return Run.open(Path(name))


def same_start(was: str, now: str) -> bool:
    """Whether two values of `--init_from` name one model. It may have been moved or copied with its project."""
    if not (was and now):
        return was == now
    if was == now or not exists(was):
        return True
    first, second = (sorted(Path(x).glob(f"checkpoints/[0-9]*/{WEIGHTS}")) for x in (was, now))
    return bool(first and second) and filecmp.cmp(first[-1], second[-1], shallow=False)


def public_shape(name: str, settings: dict[str, Any]) -> "Model":
    from xendec_tf.layers.config import Model

    try:
        return Model(**settings)
    except UserError as error:
        raise UserError(f"{name} cannot be converted: {error}") from None


def require_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or os.listdir(folder)):
        raise UserError(f"{folder} already exists; name a new or empty folder for the model")


def load_vocabulary(folder: Path, stored: dict[str, Any]) -> Vocabulary:
    try:
        return Vocabulary.load(folder, stored.get("vocabulary_sha256", ""))
    except (FileNotFoundError, RuntimeError):
        raise DamagedError(f"{folder} is damaged: its {vocabularies.FILE_NAME} is missing or unreadable") from None


def save_model(
    model: "Transformer", folder: str | Path, vocabulary: str | Path, source_lang: str, target_lang: str
) -> None:
    """Writes a Keras `Transformer` as a run folder, which `Translator.load`, `export` and `--init_from` open.

    Args:
        model: Trained on the vocabulary's ids, with an EOS after each sentence.
        folder: A new or empty folder.
        vocabulary: A prepared folder or a run folder, whose text handling (plain, Moses or protected) the model
            inherits. Or a SentencePiece model file, such as the vocabulary.model in one of those.
        source_lang, target_lang: Language codes, such as "en" and "pt-BR".
    """
    path = Path(vocabulary) / vocabularies.FILE_NAME if Path(vocabulary).is_dir() else Path(vocabulary)
    if not path.is_file():
        raise UserError(f"{path} does not exist; name a prepared folder, a run folder or a SentencePiece model")
    adopted = vocabularies.adopt_sentencepiece(path)
    pieces = Vocabulary(path.read_bytes())
    if pieces.size != adopted.size or pieces.pieces(range(CONTROL_PIECES)) != adopted.pieces(range(CONTROL_PIECES)):
        raise UserError(f"{path} lacks xendec_tf's control and byte pieces; train on what prepare makes of it")
    if (size := model.get_config()["vocab_size"]) != pieces.size:
        raise UserError(f"the model has {size:,} word pieces, but {path} has {pieces.size:,}")
    inherited = TextProcessor.of_folder(path.parent) if path.name == vocabularies.FILE_NAME else None
    processor = inherited or TextProcessor()
    codes = languages.standard(source_lang), languages.standard(target_lang)
    run = Run(Path(folder), Decoding(), pieces, *codes, processor, dataclasses.asdict(model.settings))
    run.write_weights_only(model)
