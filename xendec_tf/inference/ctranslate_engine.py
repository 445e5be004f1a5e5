"""A CTranslate2 export, on the CPU and without TensorFlow."""

from collections.abc import Sequence
from typing import Any

from xendec_tf.core.decoding_config import Decoding
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engine import Candidate, Engine
from xendec_tf.pretrained import padding
from xendec_tf.storage.export_folder import Export
from xendec_tf.text.vocabulary import Ids, cores

SHORTLIST = "vmap.txt"  # a line for each piece of a source, with the pieces that it allows; "" has the constant ones


def require_library() -> Any:
    try:
        import ctranslate2
    except ImportError:
        raise UserError("this format needs the ctranslate2 extra: pip install ctranslate2") from None
    return ctranslate2


def positions(decoding: Decoding) -> int:
    """The rows of an export's table of position encodings."""
    return decoding.longest_target + 1


class CTranslateEngine(Engine):
    name = "a CTranslate2 export"
    scores_roughly = True  # it shares out the probability of the pieces that it rules out

    def __init__(self, export: Export, decoding: Decoding) -> None:
        self._decoding = decoding
        self._positions = positions(export.decoding)
        self._check_length(positions(decoding))
        self._pieces = export.vocabulary.pieces(range(export.vocabulary.size))
        self._ids = export.vocabulary.ids
        self._forced = int(export.vocabulary.forces_target)  # how many of a source's ids the decoder starts with
        self._banned = [[self._pieces[index]] for index in decoding.banned]
        path = export.folder / SHORTLIST
        lines = path.read_text("utf-8").splitlines() if decoding.quick and path.exists() else []
        self._shortlist = {key: set(pieces.split()) for key, _, pieces in (line.partition("\t") for line in lines)}
        # A batch to each core is faster than all cores on one batch.
        self.threads = cores()
        workers = self.threads + 1  # with one to spare, a server's short request waits for no long one's batch
        try:
            files = padding.muted_ctranslate_files(export.folder, export.vocabulary)
            self._model = require_library().Translator(
                str(export.folder), inter_threads=workers, intra_threads=1, files=files
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(f"CTranslate2 cannot load {export.folder}: {error}") from None

    def search(self, sources: list[Ids], width: int) -> list[list[Candidate]]:
        # CTranslate2's own length penalty is another formula, and with it the search stops at `width` finished
        # hypotheses, however poor. With none it also waits for the leading one to finish, as ours does.
        starts, encoded = self._parted(sources)
        results = self._model.translate_batch(
            encoded,
            target_prefix=starts if self._forced else None,
            beam_size=width,
            num_hypotheses=width,
            length_penalty=0,
            return_scores=width > 1,
            use_vmap=bool(self._shortlist),
            suppress_sequences=self._banned,
            min_decoding_length=self._forced + 1,
            max_decoding_length=self._forced + self._decoding.cap(max(map(len, sources))),
            max_input_length=0,
        )
        found = [self._ranked(result, len(source)) for source, result in zip(sources, results, strict=True)]
        if self._shortlist and len(sources) > 1:
            # A batch may write the pieces of all its sources. What took one from a neighbour is searched alone.
            for index, (read, result) in enumerate(zip(encoded, results, strict=True)):
                unlisted = set().union(*result.hypotheses).difference(self._shortlist[""], starts[index])
                if unlisted.difference(*(self._shortlist.get(piece, ()) for piece in read)):
                    (found[index],) = self.search([sources[index]], width)
        return found

    def piece_log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[Sequence[float]]:
        self._check_length(max(map(len, targets)))
        starts, encoded = self._parted(sources)
        results = self._model.score_batch(
            encoded,
            [start + pieces for start, pieces in zip(starts, self._spelt(targets), strict=True)],
            max_batch_size=max(1, self._decoding.batch_tokens // 2),
            batch_type="tokens",
            max_input_length=0,
        )
        return [result.log_probs[len(start) :] for start, result in zip(starts, results, strict=True)]

    def _ranked(self, result: Any, source_length: int) -> list[Candidate]:
        """Ranks by our penalty. A batch has one cap, so what overran its own sentence's is cut, and comes last."""
        cap = self._decoding.cap(source_length)
        hypotheses = [pieces[self._forced :] for pieces in result.hypotheses]
        ranked = sorted(
            (len(pieces) >= cap, -total / self._decoding.penalty(len(pieces) + 1), pieces)
            for pieces, total in zip(hypotheses, result.scores or [0.0], strict=True)
        )
        best: dict[tuple[str, ...], float] = {}
        for _, cost, pieces in ranked:
            best.setdefault(tuple(pieces[: cap - 1]), -cost)
        return [Candidate(self._ids(pieces), score) for pieces, score in best.items()]

    def _parted(self, sources: list[Ids]) -> tuple[list[list[str]], list[list[str]]]:
        """What the decoder is made to start with, and what the encoder reads."""
        spelt = self._spelt(sources)
        return [x[: self._forced] for x in spelt], [x[self._forced :] for x in spelt]

    def _spelt(self, sentences: list[Ids]) -> list[list[str]]:
        """CTranslate2 adds the EOS."""
        return [[self._pieces[index] for index in ids[:-1]] for ids in sentences]

    def _check_length(self, length: int) -> None:
        if length > self._positions:
            limit = f"{self._positions - 1} word pieces"
            raise UserError(f"this CTranslate2 export has positions for {limit}; export with a higher --max_length")
