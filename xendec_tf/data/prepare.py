"""Makes a prepared folder, records what it was made from, and adds back-translations to one."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from xendec_tf import formats
from xendec_tf.cleaning import cleaner
from xendec_tf.core import files, settings_diff
from xendec_tf.core.errors import UserError
from xendec_tf.core.files import PREPARED, check_folder, claim_folder
from xendec_tf.data import multilingual
from xendec_tf.data.config import PATH_LISTS, Data, Files
from xendec_tf.data.corpus import FORMAT, MANIFEST, SIDES, Corpus, file_digest, is_prepared
from xendec_tf.data.filters import Row, describe, key
from xendec_tf.data.raw_corpus import Inputs, held_out_keys, sample_corpus, write_sets
from xendec_tf.data.writer import PartWriter, Preprocessor, WeightedRows, borrow_vocabulary, learn_vocabulary
from xendec_tf.formats import readers
from xendec_tf.text import languages, reader
from xendec_tf.text import vocabulary as vocabularies
from xendec_tf.text.languages import Direction
from xendec_tf.text.processor import Protection, TextProcessor
from xendec_tf.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_MASKING = 3  # raise it when protection makes other training examples of the same text

# These say where a folder is and how it is read, not what it holds.
_NOT_CONTENT = "name", "data_dir", "download_dir", "reverse", "backtranslation_round"
_LISTED_FILES = 20


def prepare(data: Data) -> Corpus:
    """Prepares `data.folder`. One that already holds this very corpus is left alone."""
    folder, source = data.folder, data.source
    if source is None or not (data.source_lang and data.target_lang):
        raise UserError(
            f"{folder} is not a prepared folder, and the recipe names no corpus (Data.source, and both languages). "
            "Run `prepare` on your files, and pass its --data_dir"
        )
    if data.is_multilingual and not source.multilingual:
        raise UserError(f"{type(source).__name__} has one pair of languages; for several, give files as --train")
    check_folder(folder, PREPARED)
    data = with_protection(data)
    inputs = Inputs.find(source, data) if isinstance(source, Files) else None
    provenance = Provenance(data, inputs.paths() if inputs else [])
    if not is_prepared(folder):
        record = provenance.record()  # first, so that a file that changes meanwhile is noticed
        with contextlib.ExitStack() as stack:
            if inputs is None:
                # Until the files are read, since another recipe may write its own under the same names.
                stack.enter_context(files.taking_turns(downloads := Path(data.download_dir)))
                inputs = Inputs.find(source.fetch(data.source_lang, data.target_lang, downloads), data)
            staging = stack.enter_context(_writing(folder))
            if not is_prepared(folder):  # another process may have done it while this one waited
                _publish(staging, _write(staging, data, inputs) | {"request": record})
    corpus = Corpus(folder)
    fault = f"{folder} was prepared from other files or settings"
    settings_diff.refuse(provenance.changes(corpus)[:4], fault, "Remove it, or name another --data_dir")
    corpus.check_whole()
    return corpus


def with_protection(data: Data) -> Data:
    """Settles what the user left open. Text is protected, unless it is for Moses or for a model that is not.

    A folder that is prepared already stays as it is, so the command that made it finds its work done.
    """
    done = Corpus(data.folder).processor if is_prepared(data.folder) else None
    origin = TextProcessor.of_folder(Path(data.vocabulary_from)) if data.vocabulary_from else None
    model = done or origin
    protect = data.protect
    if protect is None:
        protect = not data.moses and (model is None or model.protection is not None)
        if done and not protect and not data.moses and (origin is None or origin.protection):
            log.warning("%s was prepared without protection, and stays so; for that, prepare a new folder", data.folder)
    protection = data.protection
    if origin and model and model.protection and protection == Protection():
        protection = model.protection
    return dataclasses.replace(data, data_dir=str(data.folder), protect=protect, protection=protection)


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What a folder is made from. A user's files count by their content, and a recipe's corpus by its settings."""

    data: Data
    paths: list[Path]

    def record(self) -> dict[str, Any]:
        """For the manifest."""
        data = self.data
        record = _settings(data) | {
            "Data.source_lang": languages.standard_list(data.source_lang),
            "Data.target_lang": languages.standard_list(data.target_lang),
            "Data.vocabulary_from": borrow_vocabulary(data).fingerprint if data.vocabulary_from else None,
            "the files' content": _digest(map(file_digest, self.paths)),
        }
        return json.loads(json.dumps(record, default=str, ensure_ascii=False).encode(errors="replace"))

    def changes(self, corpus: Corpus) -> list[settings_diff.Change]:
        """All that `corpus` was prepared otherwise with. Files may have moved."""
        stored = corpus.manifest["request"]
        if isinstance(stored, str):
            raise UserError(
                f"{corpus.folder} has format 1, which does not record what it was prepared from; "
                "train on it as it is, or name another --data_dir"
            )
        stamps = [(x.st_size, x.st_mtime_ns) for x in map(Path.stat, self.paths)]  # format 2's stand for the content
        asked = self.record() | {"the files' sizes or times": _digest([json.dumps(stamps)])}
        found = settings_diff.between(stored, asked, _settings(Data()))
        paths = {f"Files.{name}" for name in PATH_LISTS}
        return [x for x in found if x.name not in paths or len(x.was) != len(x.now)]


def _settings(settings: Any) -> dict[str, Any]:
    """The gin name and value of all that decides a folder's content."""
    found: dict[str, Any] = {}
    for field, value in vars(settings).items():
        name = f"{type(settings).__name__}.{field}"
        if isinstance(settings, Data) and (field in _NOT_CONTENT or (field == "protection" and not settings.protect)):
            continue
        found |= {name: type(value).__name__} | _settings(value) if dataclasses.is_dataclass(value) else {name: value}
    return found


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def add_backtranslations(folder: Path, tables: Sequence[str], target_lang: str, round_number: int = 1) -> Corpus:
    """Adds pairs of a machine-made source and a real target. A round is never replaced, since runs depend on it."""
    if round_number < 1:
        raise UserError(f"--round counts from 1, so it cannot be {round_number}")
    stored = Corpus(folder)
    if stored.is_multilingual:
        raise UserError(f"{folder} has several languages; give back-translations as one more --train of a new folder")
    sides = stored.source_lang, stored.target_lang
    if (side := stored.side_of(target_lang)) is None:
        raise UserError(f"{folder} holds {sides[0]} and {sides[1]}, not {target_lang}")
    corpus = Corpus(folder, sides[1 - side], round_number)
    direction = corpus.source_lang, corpus.target_lang
    skip_invalid = corpus.manifest["filters"]["skip_invalid"]
    rows = itertools.chain(*[_backtranslated(table, direction, skip_invalid) for table in tables])
    return add_machine_made(corpus, {direction: rows})


def add_machine_made(corpus: Corpus, rows: Mapping[Direction, Iterable[Row]]) -> Corpus:
    """Writes the pairs of each direction as the corpus's round of back-translations."""
    folder, name, round_number = corpus.folder, corpus.part_name("backtranslated"), corpus.backtranslation_round
    data = Data(source_lang=corpus.manifest["source_lang"], **corpus.manifest["filters"])
    with _writing(folder) as staging, Preprocessor(corpus.processor) as preprocessor:
        manifest = Corpus(folder).manifest  # another process may have added a round while this one waited
        sets = (x.evaluation_set(each) for x in corpus.each_direction() for each in x.manifest["sets"])
        held_out = frozenset(key(line) for sides in sets for side in sides for line in side)
        writer = PartWriter(staging, data, corpus.vocabulary, held_out, preprocessor)
        if corpus.is_multilingual:
            entry = writer.write(name, SIDES, [WeightedRows(name, rows[x], writer=writer.towards(x)) for x in rows])
        else:
            (direction,) = rows
            writer = writer._replace(vocabulary=corpus.vocabulary.towards(direction))
            entry = writer.write(name, direction, [WeightedRows(name, rows[direction])])
        entry["masking"] = _MASKING
        earlier = manifest["parts"].get(name)
        # Earlier rules masked the same pairs otherwise, so there only their number can be compared.
        compared = (
            "read" if earlier and corpus.processor.protection and earlier.get("masking") != _MASKING else "fingerprint"
        )
        if earlier and earlier[compared] != entry[compared]:
            raise UserError(
                f"{folder} holds other back-translations as round {round_number}, which runs may depend on; "
                "add these as another, with --round=N"
            )
        if not earlier or compared == "fingerprint":  # the same files again, in case one was lost
            manifest["parts"].setdefault(name, entry)
            _publish(staging, manifest | {"format": _format(corpus.vocabulary)})
    return Corpus(folder)


def _backtranslated(table: str, languages: tuple[str, str], skip_invalid: bool) -> Iterator[Row]:
    """`backtranslate` writes a file of any name, with no header and no quoting."""
    path = Path(table)
    if path.is_file() and (readers.suffix(path) == ".tsv" or readers.suffix(path) not in readers.READERS):
        return reader.raw_pairs((path,), skip_invalid)
    return itertools.chain.from_iterable([file.read(skip_invalid) for file in formats.find_pairs([table], languages)])


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[Path]:
    """An empty staging folder. It lies inside `folder`, which may be a mount point."""
    with claim_folder(folder, PREPARED):
        staging = folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _publish(staging: Path, manifest: dict[str, Any]) -> None:
    for path in list(staging.iterdir()):
        files.sync(path)
        path.replace(staging.parent / path.name)
    files.write_json(staging.parent / MANIFEST, manifest)


def _format(vocabulary: Vocabulary) -> int:
    return FORMAT if vocabulary.prefixes else 3


def _write(folder: Path, data: Data, inputs: Inputs) -> dict[str, Any]:
    """Writes everything but the manifest, which it returns."""
    if data.clean:
        cleaner.start_dropped_list(folder)
    vocabulary, content = (multilingual.write if data.is_multilingual else _write_pair)(folder, data, inputs)
    (folder / vocabularies.FILE_NAME).write_bytes(vocabulary.model)
    return {
        "format": _format(vocabulary),
        "source_lang": data.source_lang,
        "target_lang": data.target_lang,
        **dataclasses.asdict(data.processor),
        "clean": data.clean,
        "vocab_size": vocabulary.size,
        "vocabulary_sha256": vocabulary.fingerprint,
        "filters": {name: getattr(data, name) for name in ("max_length", "max_ratio", "skip_invalid")},
        **content,
    }


def _write_pair(folder: Path, data: Data, inputs: Inputs) -> tuple[Vocabulary, dict[str, Any]]:
    (direction,) = data.directions
    sets, classify, sample = sample_corpus(inputs, data, earlier={})
    with Preprocessor(data.processor, sample.raw) as preprocessor:
        samples = {direction: (sample, preprocessor)}
        vocabulary = borrow_vocabulary(data) if data.vocabulary_from else learn_vocabulary(samples, data)
        del sample, samples  # they are most of the memory
        writer = PartWriter(folder, data, vocabulary.towards(direction), held_out_keys(sets), preprocessor)
        pairs = [WeightedRows(x.label, x.rows(data.skip_invalid), x.share, x.counts.total()) for x in inputs.train]
        parts = {"parallel": writer._replace(classify=classify).write("parallel", direction, pairs)}
        for language, group in inputs.mono.items():
            name = f"mono_{language}"
            parts[name] = writer.write(name, [language], [WeightedRows(name, group.rows(data.skip_invalid))])
    return vocabulary, {"parts": parts, **write_sets(folder, sets, direction), **inputs.record(sets)}


def report(corpus: Corpus) -> str:
    """What `prepare` prints: the lines read, kept and dropped, by part and by file."""
    manifest = corpus.manifest
    lines = [f"{corpus.folder}: {corpus.source_lang} to {corpus.target_lang}, {corpus.vocabulary.size:,} word pieces"]
    for name, part in manifest["parts"].items():
        kept = part["read"] - sum(part["dropped"].values())
        examples = f", as {part['kept']:,} examples" if kept != part["kept"] else ""
        lines.append(f"  {name}: kept {kept:,} of {part['read']:,}{examples}; dropped: {describe(part['dropped'])}")
        lines += _files(manifest, name)
        for group in part.get("pools", ()):
            if direction := group.get("direction"):
                what = direction[1] if name == "mono" else " to ".join(direction)
                path = "" if group["share"] == 1 else f", of {group['name']}"
                lines.append(f"    {what}{path}: kept {group['kept']:,}")
            else:
                lines.append(f"    {group['name']}: kept {group['kept']:,}, for {group['share']:.1%} of the updates")
    if corpus.unseen:
        lines.append(f"  no pair shows {languages.in_words(corpus.unseen)}")
    for name, count in manifest["sets"].items():
        origin = ", held out from the training pairs" if name in manifest.get("held_out", ()) else ""
        lines.append(f"  {name}: {count:,} lines{origin}")
        lines += _files(manifest, name)
        if corpus.is_multilingual:
            counts = {label: own["sets"].get(name, 0) for label, own in manifest["directions"].items()}
            lines.append(f"    {', '.join(f'{label} {count:,}' for label, count in counts.items())}")
        elif len(own := corpus.set_lines(name)) > 1:
            lines += [f"    {label}: {x.stop - x.start:,} lines, scored on their own" for label, x in own.items()]
    if manifest.get("clean"):
        lines.append(f"  {corpus.folder / cleaner.DROPPED_FILE} lists what --clean dropped")
    return "\n".join(lines)


def _files(manifest: dict[str, Any], name: str) -> Iterator[str]:
    found = manifest.get("files", {}).get(name, [])
    found = list({str(file): file for file in found}.values())  # each direction has read its files
    for file in found[:_LISTED_FILES]:
        left_out = ", ".join(f"{count:,} {why}" for why, count in file["left_out"].items())
        yield f"    read {file['read']:,} from {file['name']}" + (f"; left out: {left_out}" if left_out else "")
    if more := found[_LISTED_FILES:]:
        yield f"    read {sum(x['read'] for x in more):,} from {len(more):,} more files, which {MANIFEST} lists"
