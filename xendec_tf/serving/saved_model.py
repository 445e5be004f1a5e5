"""A SavedModel for stock TF Serving: text in, text out, with no Python and no XLA in the graph."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from xendec_tf.core.batch import UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engine import decoding_of
from xendec_tf.inference.search import penalised
from xendec_tf.inference.segmenter import Segmenter, rules_of
from xendec_tf.inference.tensorflow_engines import RunEngine
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.layers.transformer import Transformer
from xendec_tf.placeholders.glossary import Glossary
from xendec_tf.placeholders.graph_string_ops import GraphStringOps
from xendec_tf.placeholders.processor import PlaceholderProcessor
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages
from xendec_tf.text.graph import SPACES, GraphText, compose
from xendec_tf.text.languages import Direction
from xendec_tf.text.vocabulary import STRAY_BYTE

_BATCH = 64  # segments; one text may hold thousands
_INPUTS = {"translate": ["text"], "n_best": ["text"], "score": ["source", "target"]}  # of each signature

_Found = tuple[tf.Tensor, tf.Tensor]  # translations and their scores, [B, K]
_Outputs = dict[str, tf.Tensor]


class GraphMemory(tf.Module):
    """`TranslationMemory.lookup` on tensors, as a binary search among the sources' hashes.

    The pairs are variables: a lookup table's would be constants of the graph, which is limited to 2 GB.
    """

    def __init__(self, memory: TranslationMemory) -> None:
        super().__init__()
        sources = tf.constant(list(memory.targets))
        hashes = _hashes(sources)
        order = hashes.numpy().argsort(kind="stable")
        self.hashes = tf.Variable(tf.gather(hashes, order))
        self.sources = tf.Variable(tf.gather(sources, order))
        self.targets = tf.Variable(tf.gather(list(memory.targets.values()), order))

    def lookup(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Whether each text has a match, and if so its translation."""
        keys = tf.strings.regex_replace(compose(texts), rf"\A[{SPACES}]+|[{SPACES}]+\z", "")
        places = tf.raw_ops.LowerBound(sorted_inputs=self.hashes[None], values=_hashes(keys)[None])[0]
        places = tf.minimum(places, self.hashes.shape[0] - 1)
        matched = tf.gather(self.sources, places) == keys
        texts = tf.where(matched, texts, "")
        before = tf.strings.regex_replace(texts, rf"(?s)[^{SPACES}].*", "")
        after = tf.strings.regex_replace(texts, rf"(?s).*[^{SPACES}]", "")
        return matched, tf.strings.join([before, tf.gather(self.targets, places), after])


def _hashes(strings: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(strings, 2**63 - 1)


class _Signatures:
    """Text handling round the module's `search` and `force`, which take ids. `Translator` calls those two directly.

    It serves one target language. A `direction` [B] is each text's number among the run's, and chooses its prefix.
    """

    def __init__(self, run: Run, module: tf.Module, glossary: Glossary, memory: GraphMemory | None) -> None:
        self._module = module
        self._memory = memory
        self._decoding = run.decoding
        self._segmenter = Segmenter(
            dataclasses.replace(run, processor=dataclasses.replace(run.processor, moses=False)),
            PlaceholderProcessor(rules_of(run), glossary, GraphStringOps()),
            lambda sources: module.text.encode(sources, run.decoding.max_length).cut,
        )
        # One graph serves both `translate` and `n_best`.
        specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)]
        self._best = tf.function(self._with_memory if memory else self._first_n, input_signature=specs, autograph=False)

    def translate(self, text: tf.Tensor, direction: tf.Tensor) -> _Outputs:
        translation, score = (tf.ensure_shape(x[:, 0], [None]) for x in self._best(text, direction, 1))
        return {"translation": translation, "score": score}

    def n_best(self, text: tf.Tensor, direction: tf.Tensor) -> _Outputs:
        beam = self._decoding.beam_size
        translations, scores = (tf.ensure_shape(x, [None, beam]) for x in self._best(text, direction, beam))
        return {"translations": translations, "scores": scores}

    def score(self, source: tf.Tensor, target: tf.Tensor, direction: tf.Tensor) -> _Outputs:
        def scored() -> tf.Tensor:
            sources = self._segmenter.unsplit(source, self._segmenter.run.source_lang)
            targets = self._segmenter.unsplit(target, self._segmenter.run.target_lang)
            x = self._module.text.encode(sources, self._decoding.max_length, direction=direction)
            y = self._module.text.encode(targets, self._decoding.longest_target, source=False)
            whole = tf.debugging.assert_equal(x.cut | y.cut, False, "a pair is too long to score; split it")
            with tf.control_dependencies([whole]):
                forced = self._module.force(x.ids, x.lengths, y.ids, y.lengths)
            return penalised(forced.log_probability, y.lengths, self._decoding.length_penalty)

        aligned = tf.debugging.assert_equal(tf.size(source), tf.size(target), "source and target differ in length")
        with tf.control_dependencies([aligned]):
            return {"score": tf.ensure_shape(tf.cond(tf.size(source) > 0, scored, lambda: tf.zeros([0])), [None])}

    def _with_memory(self, texts: tf.Tensor, direction: tf.Tensor, n: tf.Tensor) -> _Found:
        """A match is searched as a blank, so its score is 0."""
        assert self._memory
        matched, human = self._memory.lookup(texts)
        translations, scores = self._first_n(tf.where(matched, "", texts), direction, n)
        return tf.where(matched[:, None], human[:, None], translations), scores

    def _first_n(self, texts: tf.Tensor, direction: tf.Tensor, n: tf.Tensor) -> _Found:
        """The k-th copy of the texts gets the k-th translations. Search runs on the first copy alone."""
        segments = self._segmenter.split(tf.tile(texts, [n]))
        sources = self._segmenter.spelt(segments.sources, segments.controls)
        count = tf.size(sources) // n
        found = _in_batches(self._search, sources[:count], tf.gather(direction, segments.rows[:count]))
        outputs, scores = (tf.reshape(tf.transpose(x[:, :n]), [-1]) for x in found)
        joined, _ = self._segmenter.join(segments, outputs)
        totals = tf.math.unsorted_segment_sum(scores, segments.rows, tf.size(joined))
        return tuple(tf.transpose(tf.reshape(x, [n, tf.size(texts)])) for x in (joined, totals))

    def _search(self, sources: tf.Tensor, direction: tf.Tensor) -> _Found:
        """A blank source gets blank translations. A place that no hypothesis filled gets the best."""
        ids, lengths, _ = self._module.text.encode(sources, self._decoding.longest_target, direction=direction)
        filled = tf.where(lengths > 1)
        shape = tf.stack([tf.size(sources), self._decoding.beam_size])

        def translated() -> _Found:
            found = self._module.search(tf.gather_nd(ids, filled), tf.gather_nd(lengths, filled))
            flat_lengths = tf.reshape(found.lengths, [-1])
            written = tf.reshape(found.ids, [tf.size(flat_lengths), -1])
            if self._segmenter.placeholders.rules:  # for unmasking to restore the letter
                written = tf.where(written == UNKNOWN, STRAY_BYTE, written)
            texts = self._module.text.decode(written, flat_lengths)
            answers = tf.reshape(texts, tf.shape(found.scores)), found.scores
            return tuple(
                tf.tensor_scatter_nd_update(tf.zeros(shape, x.dtype), filled, tf.where(found.lengths > 0, x, x[:, :1]))
                for x in answers
            )

        return tf.cond(tf.size(filled) > 0, translated, lambda: (tf.fill(shape, ""), tf.zeros(shape)))


def _for_target(
    run: Run,
    target: str,
    module: tf.Module,
    glossaries: Mapping[Direction, dict[str, str]],
    memories: Mapping[Direction, TranslationMemory],
) -> _Signatures:
    """The handling of text is traced once for each target, or the graph would grow with the square of the languages.

    So with several sources, a text is handled as if it were in the target language, and its numbers stay as written.
    """
    into = [x for x in run.directions if x[1] == target]
    vocabulary = max(map(run.vocabulary.towards, into), key=lambda x: len(x.prefix))
    source = into[0][0] if len(into) == 1 else target
    terms = {a: b for x in reversed(into) for a, b in glossaries.get(x, {}).items()}
    pairs = functools.reduce(TranslationMemory.over, (memories.get(x, TranslationMemory()) for x in into))
    memory = GraphMemory(pairs) if pairs else None
    module.memories.append(memory)
    own = dataclasses.replace(run, source_lang=source, target_lang=target, vocabulary=vocabulary)
    return _Signatures(own, module, Glossary(terms), memory)


def _one_way(method: Callable[..., _Outputs], *columns: tf.Tensor) -> _Outputs:
    return method(*columns, tf.zeros(tf.shape(columns[0]), tf.int32))


def _routed(run: Run, methods: Mapping[str, Callable[..., _Outputs]], *inputs: tf.Tensor) -> _Outputs:
    """Gives the method of each target its rows. The last input names a direction, or a target where that is enough."""
    *columns, asked = inputs
    numbers = {languages.label(x): number for number, x in enumerate(run.directions)}
    for target in methods:
        into = [x for x in run.directions if x[1] == target]
        if len({tuple(run.vocabulary.towards(x).prefix) for x in into}) == 1:
            numbers[target] = run.directions.index(into[0])
    named = asked[:, None] == tf.constant(list(numbers))
    listed = ", ".join(sorted(numbers))
    checks = [
        tf.debugging.assert_equal(tf.reduce_any(named, 1), True, f"each target_lang must be one of {listed}"),
        *(tf.debugging.assert_equal(tf.size(asked), tf.size(x), "give one target_lang a text") for x in columns),
    ]
    with tf.control_dependencies(checks):
        direction = tf.reduce_sum(tf.cast(named, tf.int32) * list(numbers.values()), 1)
    targets = tf.gather([target for _, target in run.directions], direction)
    rows = {target: tf.cast(tf.where(targets == target)[:, 0], tf.int32) for target in methods}
    answers = [methods[x](*(tf.gather(column, own) for column in (*columns, direction))) for x, own in rows.items()]
    order = tf.math.invert_permutation(tf.concat(list(rows.values()), 0))
    return tf.nest.map_structure(lambda *parts: tf.gather(tf.concat(parts, 0), order), *answers)


def _in_batches(search: Callable[..., _Found], sources: tf.Tensor, direction: tf.Tensor) -> _Found:
    """Sentences of like length go together. With no sentence there is still one batch, to give the shapes."""
    order = tf.argsort(tf.strings.length(sources), stable=True)
    count = tf.maximum((tf.size(sources) + _BATCH - 1) // _BATCH, 1)

    def step(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        chosen = order[index * _BATCH : (index + 1) * _BATCH]
        answers = search(tf.gather(sources, chosen), tf.gather(direction, chosen))
        return index + 1, [array.write(index, x) for array, x in zip(arrays, answers, strict=True)]

    arrays = [tf.TensorArray(x, count, infer_shape=False, element_shape=[None, None]) for x in (tf.string, tf.float32)]
    _, arrays = tf.while_loop(lambda index, _: index < count, step, (0, arrays), parallel_iterations=1)
    return tuple(tf.gather(array.concat(), tf.math.invert_permutation(order)) for array in arrays)


def write(
    run: Run,
    networks: Sequence[Transformer],
    folder: Path,
    glossaries: Mapping[Direction, dict[str, str]] = {},
    memories: Mapping[Direction, TranslationMemory] = {},
) -> None:
    engine = RunEngine(networks, decoding_of(run), run.vocabulary.forces_target)
    module = tf.Module()
    # A Session, and so TF Serving, finds only the variables that are tracked as TensorFlow's own.
    module.weights = [weight for network in networks for weight in network.named_weights().values()]
    module.search = engine.searcher(run.decoding.beam_size)
    module.force = engine.force
    module.text = GraphText(run.vocabulary, run.directions)
    module.memories = []

    targets = list(dict.fromkeys(target for _, target in run.directions))
    handlers = {target: _for_target(run, target, module, glossaries, memories) for target in targets}
    signatures, requests = {}, {}
    for method, names in _INPUTS.items():
        name = "serving_default" if method == "translate" else method
        if run.processor.moses:  # it cannot run in a graph, so a client that sends raw text must find no signature
            name = f"tokenized_{method}"
        methods = {target: getattr(each, method) for target, each in handlers.items()}
        requests[name] = dict.fromkeys(names, _SENTENCES)
        function = functools.partial(_one_way, methods[targets[0]])
        if len(run.directions) > 1:
            requests[name]["target_lang"] = [languages.label(run.directions[0])] * len(_SENTENCES)
            function = functools.partial(_routed, run, methods)
        specs = [tf.TensorSpec([None], tf.string, x) for x in requests[name]]
        signatures[name] = tf.function(function, input_signature=specs, autograph=False)
    # TensorFlow reads [ and * in a path as a pattern while it saves, so it saves through a link with a plain name.
    with tempfile.TemporaryDirectory() as elsewhere:
        link = Path(elsewhere) / "model"
        link.symlink_to(folder.resolve())
        try:
            tf.saved_model.save(module, str(link), signatures)
            write_warmup_requests(link, requests)
        except tf.errors.OpError as error:
            cause = error.message.rpartition("; ")[2].strip()  # after the link's path
            raise UserError(f"cannot write the export in {folder.parent}: {cause}") from None


_SENTENCES = ["A short sentence.", "Another one, with 2 more words."]


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    head, size = [number << 3 | 2], len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content


def write_warmup_requests(folder: Path, requests: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
    """Requests that TF Serving replays on loading. `requests` gives each signature's inputs.

    They are PredictionLog messages, encoded here because tensorflow-serving-api pins an older TensorFlow.
    """
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / "assets.extra" / "tf_serving_warmup_requests")) as writer:
        for signature, columns in requests.items():
            tensors = {name: tf.make_tensor_proto(x).SerializeToString() for name, x in columns.items()}
            model_spec = _field(1, _field(3, signature.encode()))
            inputs = b"".join(_field(2, _field(1, name.encode()) + _field(2, x)) for name, x in tensors.items())
            writer.write(_field(6, _field(1, model_spec + inputs)))  # predict_log.request
