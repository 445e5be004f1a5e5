"""A SavedModel for stock TF Serving: text in, text out, with no Python and no XLA in the graph."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import tensorflow as tf

from xendec_tf.core.batch import UNKNOWN
from xendec_tf.core.decoding_config import QUICK_BEAM
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engine import decoding_of
from xendec_tf.inference.search import Hypotheses, penalised
from xendec_tf.inference.segmenter import Segmenter, rules_of
from xendec_tf.inference.tensorflow_engines import RunEngine
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.layers.transformer import Transformer
from xendec_tf.placeholders import numbers
from xendec_tf.placeholders.glossary import Glossary, Matches
from xendec_tf.placeholders.graph_string_ops import GraphStringOps, Varying
from xendec_tf.placeholders.processor import PlaceholderProcessor
from xendec_tf.placeholders.string_ops import StringOps, Strings
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages
from xendec_tf.text.graph import SPACES, Encoded, GraphText, compose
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


class _Route(NamedTuple):
    """What a value of `target_lang` asks for."""

    languages: Direction  # where the source's is not known, a text is handled as if it were in the target's
    direction: int  # among the run's; it chooses the prefix
    glossary: Glossary
    memory: GraphMemory | None
    misreads_numbers: bool  # whether the value of 1,250 depends on a source language that is not known


def _routes(
    run: Run, glossaries: Mapping[Direction, dict[str, str]], memories: Mapping[Direction, TranslationMemory]
) -> dict[str, _Route]:
    """Each direction; and each target alone, unless the model must be told the source language."""

    def route(*into: Direction) -> _Route:
        source, target = into[0]
        terms = {a: b for x in reversed(into) for a, b in glossaries.get(x, {}).items()}
        pairs = functools.reduce(TranslationMemory.over, (memories.get(x, TranslationMemory()) for x in into))
        converts = run.processor.protection and any(
            numbers.separators(x) != numbers.separators(target) for x, _ in into
        )
        return _Route(
            (source if len(into) == 1 else target, target),
            run.directions.index(into[0]),
            Glossary(terms),
            GraphMemory(pairs) if pairs else None,
            len(into) > 1 and bool(converts),
        )

    routes = {languages.label(x): route(x) for x in run.directions}
    for target in dict.fromkeys(target for _, target in run.directions):
        into = [x for x in run.directions if x[1] == target]
        if len({tuple(run.vocabulary.towards(x).prefix) for x in into}) == 1:
            routes[target] = route(*into) if len(into) > 1 else routes[languages.label(into[0])]
    return routes


class _Glossaries(Glossary):
    """One for each route, of which the graph chooses one as it runs."""

    def __init__(self, each: Sequence[Glossary]) -> None:
        super().__init__(term for glossary in each for term in glossary.terms.items())
        self._each = Varying(each)

    def match(self, ops: StringOps, strings: Strings) -> Matches:
        return ops.switch(lambda x: x.match(ops, strings), self._each, key=lambda x: tuple(x.terms.items()))


class _Signatures:
    """Text handling round the module's `search` and `force`, which take ids. `Translator` calls those two directly.

    The scalar `route` is a place among the routes. They share one graph, which branches where languages differ.
    """

    def __init__(self, run: Run, module: tf.Module, routes: Sequence[_Route]) -> None:
        self._module = module
        self._routes = routes
        self._decoding = run.decoding
        self._languages = cast(Direction, tuple(map(Varying, zip(*(x.languages for x in routes), strict=True))))
        self._run = dataclasses.replace(
            run,
            vocabulary=max(map(run.vocabulary.towards, run.directions), key=lambda x: len(x.prefix)),
            processor=dataclasses.replace(run.processor, moses=False),
        )
        # One graph serves both `translate` and `n_best`.
        specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int32)]
        best = self._with_memory if any(x.memory for x in routes) else self._first_n
        self._best = tf.function(best, input_signature=specs, autograph=False)

    def translate(self, text: tf.Tensor, route: tf.Tensor) -> _Outputs:
        translation, score = (tf.ensure_shape(x[:, 0], [None]) for x in self._best(text, route, 1))
        return {"translation": translation, "score": score}

    def n_best(self, text: tf.Tensor, route: tf.Tensor) -> _Outputs:
        beam = self._decoding.beam_size
        translations, scores = (tf.ensure_shape(x, [None, beam]) for x in self._best(text, route, beam))
        return {"translations": translations, "scores": scores}

    def score(self, source: tf.Tensor, target: tf.Tensor, route: tf.Tensor) -> _Outputs:
        def scored() -> tf.Tensor:
            segmenter = self._segmenter(route)
            sources, targets = map(segmenter.unsplit, (source, target), self._languages)
            x = self._encode(sources, self._decoding.max_length, route)
            y = self._module.text.encode(targets, self._decoding.longest_target, source=False)
            whole = tf.debugging.assert_equal(x.cut | y.cut, False, "a pair is too long to score; split it")
            with tf.control_dependencies([whole]):
                forced = self._module.force(x.ids, x.lengths, y.ids, y.lengths)
            return penalised(forced.log_probability, y.lengths, self._decoding.length_penalty)

        aligned = tf.debugging.assert_equal(tf.size(source), tf.size(target), "source and target differ in length")
        with tf.control_dependencies([aligned]):
            return {"score": tf.ensure_shape(tf.cond(tf.size(source) > 0, scored, lambda: tf.zeros([0])), [None])}

    def _segmenter(self, route: tf.Tensor) -> Segmenter:
        glossary = _Glossaries([x.glossary for x in self._routes])
        placeholders = PlaceholderProcessor(rules_of(self._run, self._languages), glossary, GraphStringOps(route))
        limit = self._decoding.max_length
        return Segmenter(self._run, self._languages[0], placeholders, lambda x: self._encode(x, limit, route).cut)

    def _encode(self, sources: tf.Tensor, limit: int, route: tf.Tensor) -> Encoded:
        return self._module.text.encode(sources, limit, direction=tf.gather([x.direction for x in self._routes], route))

    def _with_memory(self, texts: tf.Tensor, route: tf.Tensor, n: tf.Tensor) -> _Found:
        """A match is searched as a blank, so its score is 0."""

        def lookup(memory: GraphMemory | None) -> tuple[tf.Tensor, tf.Tensor]:
            return memory.lookup(texts) if memory else (tf.zeros(tf.shape(texts), tf.bool), texts)

        matched, human = GraphStringOps(route).switch(lookup, Varying(x.memory for x in self._routes))
        translations, scores = self._first_n(tf.where(matched, "", texts), route, n)
        return tf.where(matched[:, None], human[:, None], translations), scores

    def _first_n(self, texts: tf.Tensor, route: tf.Tensor, n: tf.Tensor) -> _Found:
        """The k-th copy of the texts gets the k-th translations. Search runs on the first copy alone."""
        segmenter = self._segmenter(route)
        if any(misreads := [x.misreads_numbers for x in self._routes]):
            misread = tf.gather(misreads, route) & segmenter.placeholders.ops.has(texts, numbers.THREE_DIGITS)
            advice = (
                "the value of a number such as 1,250 depends on its language; give target_lang a direction, as in en-de"
            )
            with tf.control_dependencies([tf.debugging.assert_equal(misread, False, advice)]):
                texts = tf.identity(texts)
        segments = segmenter.split(tf.tile(texts, [n]))
        sources = segmenter.spelt(segments.sources, segments.controls)
        found = _in_batches(functools.partial(self._search, route=route, n=n), sources[: tf.size(sources) // n])
        outputs, scores = (tf.reshape(tf.transpose(x), [-1]) for x in found)
        joined, _ = segmenter.join(segments, outputs)
        totals = tf.math.unsorted_segment_sum(scores, segments.rows, tf.size(joined))
        return tuple(tf.transpose(tf.reshape(x, [n, tf.size(texts)])) for x in (joined, totals))

    def _search(self, sources: tf.Tensor, route: tf.Tensor, n: tf.Tensor) -> _Found:
        """A blank source gets blank translations. A place that no hypothesis filled gets the best."""
        ids, lengths, _ = self._encode(sources, self._decoding.longest_target, route)
        filled = tf.where(lengths > 1)
        shape = tf.stack([tf.size(sources), n])

        def translated() -> _Found:
            found = self._hypotheses(tf.gather_nd(ids, filled), tf.gather_nd(lengths, filled), n)
            flat_lengths = tf.reshape(found.lengths, [-1])
            written = tf.reshape(found.ids, [tf.size(flat_lengths), -1])
            if self._run.processor.protection:  # for unmasking to restore the letter
                written = tf.where(written == UNKNOWN, STRAY_BYTE, written)
            texts = self._module.text.decode(written, flat_lengths)
            answers = tf.reshape(texts, tf.shape(found.scores)), found.scores
            return tuple(
                tf.tensor_scatter_nd_update(tf.zeros(shape, x.dtype), filled, tf.where(found.lengths > 0, x, x[:, :1]))
                for x in answers
            )

        return tf.cond(tf.size(filled) > 0, translated, lambda: (tf.fill(shape, ""), tf.zeros(shape)))

    def _hypotheses(self, ids: tf.Tensor, lengths: tf.Tensor, n: tf.Tensor) -> Hypotheses:
        def best(search: Callable[..., Hypotheses]) -> Callable[[], Hypotheses]:
            return lambda: Hypotheses(*(x[:, :n] for x in search(ids, lengths)))

        stored = best(self._module.search)
        return tf.cond(n > 1, stored, best(self._module.quick_search)) if self._decoding.is_quick else stored()


def _one_way(method: Callable[..., _Outputs], *columns: tf.Tensor) -> _Outputs:
    return method(*columns, tf.constant(0))


def _routed(names: Sequence[str], method: Callable[..., _Outputs], *inputs: tf.Tensor) -> _Outputs:
    """Gives the method the rows of one route at a time. The last input names each row's."""
    *columns, asked = inputs
    named = asked[:, None] == tf.constant(list(names))
    listed = ", ".join(sorted(names))
    checks = [
        tf.debugging.assert_equal(tf.reduce_any(named, 1), True, f"each target_lang must be one of {listed}"),
        *(tf.debugging.assert_equal(tf.size(asked), tf.size(x), "give one target_lang a text") for x in columns),
    ]
    with tf.control_dependencies(checks):
        routes, place_of = tf.unique(tf.reduce_sum(tf.cast(named, tf.int32) * tf.range(len(names)), 1))
    specs = *(tf.TensorSpec([None], tf.string) for _ in columns), tf.TensorSpec([], tf.int32)
    traced = tf.function(method, autograph=False).get_concrete_function(*specs)

    def step(place: tf.Tensor, outputs: _Outputs) -> tuple[tf.Tensor, _Outputs]:
        rows = tf.where(place_of == place)
        own = traced(*(tf.gather_nd(column, rows) for column in columns), routes[place])
        return place + 1, {name: tf.tensor_scatter_nd_update(outputs[name], rows, x) for name, x in own.items()}

    blank = {name: tf.zeros([tf.size(asked), *x.shape[1:]], x.dtype) for name, x in traced.structured_outputs.items()}
    return tf.while_loop(lambda place, _: place < tf.size(routes), step, (0, blank), parallel_iterations=1)[1]


def _in_batches(search: Callable[[tf.Tensor], _Found], sources: tf.Tensor) -> _Found:
    """Sentences of like length go together. With no sentence there is still one batch, to give the shapes."""
    order = tf.argsort(tf.strings.length(sources), stable=True)
    count = tf.maximum((tf.size(sources) + _BATCH - 1) // _BATCH, 1)

    def step(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        chosen = order[index * _BATCH : (index + 1) * _BATCH]
        answers = search(tf.gather(sources, chosen))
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
    if run.decoding.is_quick:
        module.quick_search = engine.searcher(QUICK_BEAM)
    module.force = engine.force
    module.text = GraphText(run.vocabulary, run.directions)
    routes = _routes(run, glossaries, memories)
    module.memories = [route.memory for route in routes.values()]

    handler = _Signatures(run, module, list(routes.values()))
    signatures, requests = {}, {}
    for method, names in _INPUTS.items():
        name = "serving_default" if method == "translate" else method
        if run.processor.moses:  # it cannot run in a graph, so a client that sends raw text must find no signature
            name = f"tokenized_{method}"
        requests[name] = dict.fromkeys(names, _SENTENCES)
        function = functools.partial(_one_way, getattr(handler, method))
        if len(run.directions) > 1:
            requests[name]["target_lang"] = [languages.label(run.directions[0])] * len(_SENTENCES)
            function = functools.partial(_routed, list(routes), getattr(handler, method))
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
