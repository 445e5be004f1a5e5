"""What a version of an export says about its model. Only a SavedModel's graph needs TensorFlow to read."""

import dataclasses
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from xendec_tf.core import files, runtime
from xendec_tf.core.errors import DamagedError, UserError
from xendec_tf.storage.run_folder import Run, StoredModel, load_vocabulary
from xendec_tf.text import languages
from xendec_tf.text import vocabulary as vocabularies
from xendec_tf.text.languages import Direction
from xendec_tf.text.vocabulary import Vocabulary

FORMAT = 4
DESCRIPTION = "xendec.json"
GRAPH = "saved_model.pb"
BUILD = "build.json"
IN_BUILD = "export_ctranslate2", "export"  # the exports of a build, the fastest first

# The ops that an export of any format may hold. None of them reaches a file, the network or Python.
_OPS = """
    Add AddN AddV2 All Any AsString Assert AssignVariableOp BatchMatMulV2 BatchMatMulV3 BiasAdd BroadcastTo Case Cast
    ConcatV2 Const Cos Cumsum DisableCopyOnRead EnsureShape Equal Erf Exp ExpandDims Fill FloorDiv FloorMod GatherNd
    GatherV2 Greater GreaterEqual Identity If InvertPermutation IsFinite Less LessEqual Log LogSoftmax LogicalAnd
    LogicalNot LogicalOr LowerBound MatMul MatrixDiagV3 Max Maximum Mean Minimum Mul Neg NoOp NormalizeUTF8 NotEqual
    Pack Pad PadV2 PartitionedCall Placeholder Pow Prod RaggedTensorToTensor Range ReadVariableOp RealDiv Relu Reshape
    ResourceGather Rsqrt Select SelectV2 SentencepieceDetokenizeOp SentencepieceOp SentencepieceTokenizeOp Shape
    ShardedFilename Sigmoid Sin Size Softmax SparseSoftmaxCrossEntropyWithLogits Split Squeeze StatefulPartitionedCall
    StatelessCase StatelessIf StatelessWhile StaticRegexFullMatch StaticRegexReplace StopGradient StridedSlice
    StringJoin StringLength StringLower StringSplitV2 StringStrip StringToHashBucketFast StringToNumber StringUpper Sub
    Substr Sum Tanh TensorListConcatV2 TensorListFromTensor TensorListGetItem TensorListReserve TensorListSetItem
    TensorListStack TensorScatterUpdate Tile TopKV2 Transpose UnicodeTranscode Unique UnsortedSegmentJoin
    UnsortedSegmentSum VarHandleOp Where While ZerosLike
"""
# Every SavedModel has two functions, named thus, that save and restore its weights. Only a Session calls them.
_SAVER = "__inference__traced_"
_SAVER_OPS = {"SaveV2", "MergeV2Checkpoints", "RestoreV2"}


def versions(output_dir: Path) -> list[Path]:
    """Oldest first."""
    found = [path for path in output_dir.iterdir() if path.name.isdecimal()] if output_dir.is_dir() else []
    return sorted(found, key=lambda path: int(path.name))


def find_version(path: Path) -> Path | None:
    """`path` if it is a version; else its newest one, which is the one that TF Serving loads."""
    return next((each for each in [path, *versions(path)[::-1]] if (each / DESCRIPTION).is_file()), None)


@dataclasses.dataclass(frozen=True)
class Export(StoredModel):
    format: int
    data_dir: str = ""  # format 1 has none
    glossary: dict[str, str] = dataclasses.field(default_factory=dict)  # built in at export
    memory: bool = False  # whether the folder holds a translation memory
    # A multilingual export has those two for each direction, by its `languages.label`.
    glossaries: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    memories: tuple[str, ...] = ()

    def towards(self, source_lang: str = "", target_lang: str = "") -> Self:
        own = super().towards(source_lang, target_lang)
        name = languages.label(own.directions[0])
        glossary = self.glossaries.get(name, self.glossary)
        return dataclasses.replace(own, glossary=glossary, memory=self.memory or name in self.memories)

    @property
    def memory_folder(self) -> Path:
        return memory_folder(self.folder, self.directions[0]) if self.memories else self.folder

    @classmethod
    def open(cls, version: Path) -> "Export":
        stored = files.read_json(version / DESCRIPTION, FORMAT)
        if stored["format"] > 3:  # the earlier ones have no checksums
            _check_whole(version, files.typed(stored.get("crc32"), dict[str, int], version / DESCRIPTION))
        fields = {
            "folder": version,
            "processor": {"moses": stored.get("text") != "raw"} | stored,  # format 1 has only "text"
            "vocabulary": load_vocabulary(version, stored) if stored["format"] > 1 else _format_1_vocabulary(version),
        }
        return files.typed(stored | fields, cls, version / DESCRIPTION)


def memory_folder(version: Path, direction: Direction) -> Path:
    """In a multilingual export."""
    return version / "memories" / languages.label(direction)


def describe(
    run: Run, folder: Path, glossaries: Mapping[Direction, dict[str, str]], memories: Collection[Direction]
) -> None:
    """Writes what `Export.open` reads, once all other files are there."""
    (folder / vocabularies.FILE_NAME).write_bytes(run.vocabulary.model)
    own: dict[str, Any] = {"text": "tokenised by Moses" if run.processor.moses else "raw"}
    # For a program that feeds the export word pieces.
    prefixes = {languages.label(x): run.vocabulary.pieces(run.vocabulary.towards(x).prefix) for x in run.directions}
    if run.vocabulary.one_way:
        (folder / "source_vocabulary.model").write_bytes(run.vocabulary.source_model)
    if len(run.directions) > 1:
        own["glossaries"] = {languages.label(x): terms for x, terms in glossaries.items()}
        own |= {"memories": list(map(languages.label, memories)), "source_prefixes": prefixes}
    else:
        own |= {"glossary": glossaries.get(run.directions[0], {}), "memory": bool(memories)}
        if run.vocabulary.one_way or run.vocabulary.prefixes:
            (own["source_prefix"],) = prefixes.values()
    own["crc32"] = {name: _crc32(path) for name, path in _model_files(folder).items()}
    files.write_json(folder / DESCRIPTION, {"format": FORMAT, **run.describe(), **own})


def _model_files(version: Path) -> dict[str, Path]:
    """By their names within it. TF Serving's users may replace the warm-up requests in assets.extra."""
    paths = [path for path in sorted(version.rglob("*")) if path.is_file() and path.parent.name != "assets.extra"]
    return {path.relative_to(version).as_posix(): path for path in paths}


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _check_whole(version: Path, checksums: dict[str, int]) -> None:
    paths = _model_files(version)
    for name, checksum in checksums.items():
        if name not in paths or _crc32(paths[name]) != checksum:
            fault = "is not as it was written" if name in paths else "is missing"
            raise DamagedError(f"{version} is damaged: {name!r:.80} {fault}. Copy it again, or export the run again")


def read_graph(version: Path) -> Any:
    """A SavedModel's GraphDef. A SavedModel is a program, so this refuses one that could do more than translate."""
    runtime.import_tensorflow()
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel  # each public reader also runs the graph

    try:
        (meta,) = SavedModel.FromString((version / GRAPH).read_bytes()).meta_graphs
    except (DecodeError, ValueError):
        raise DamagedError(f"{version / GRAPH} is damaged; export the run again") from None
    used = {node.op for node in meta.graph_def.node}
    callers = [meta.object_graph_def]
    for function in meta.graph_def.library.function:
        ops = {node.op for node in function.node_def}
        if function.signature.name.startswith(_SAVER):
            used |= ops - _SAVER_OPS
        else:
            used |= ops
            callers.append(function)
    # Without an object graph, TensorFlow would load the model as a Session does.
    if not meta.HasField("object_graph_def") or any(_SAVER.encode() in x.SerializeToString() for x in callers):
        used |= _SAVER_OPS
    if foreign := used - set(_OPS.split()):
        raise UserError(
            f"{version} is not run: it holds the op {min(foreign)!r:.60}, which no export of this release has. "
            "Export the run again"
        )
    return meta.graph_def


def _format_1_vocabulary(version: Path) -> Vocabulary:
    """Format 1 has no checksum of the vocabulary, and its SavedModel holds the vocabulary only inside an op."""
    try:
        if not (version / GRAPH).exists():
            return Vocabulary((version / vocabularies.FILE_NAME).read_bytes())
        return Vocabulary({node.op: node for node in read_graph(version).node}["SentencepieceOp"].attr["model"].s)
    except (KeyError, RuntimeError, FileNotFoundError):
        raise DamagedError(f"{version} is damaged: it has no vocabulary; export the run again") from None
