"""The paper's tokenized BLEU, with sacreBLEU and chrF beside it."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from xendec_tf.core.errors import UserError
from xendec_tf.text import moses

_TOKEN = re.compile(r"[^ \t\n\r\f\v]+")
_HYPHEN = re.compile(r"(\S)-(\S)")
_UNSPACED = "zh", "yue", "ja", "th", "lo", "km", "my", "bo"  # Moses would leave a whole clause as one token
_SACREBLEU_TOKENIZERS = dict.fromkeys((*_UNSPACED, "ko"), "char") | {"zh": "zh"}  # MeCab is not a dependency


def normalise_tokenized(line: str) -> str:
    """`reader.normalise`, except that spaces beyond ASCII stay part of their token, as in multi-bleu.perl."""
    return " ".join(_TOKEN.findall(re.sub("[\x85\u2028\u2029]", " ", unicodedata.normalize("NFC", line))))


class Score(NamedTuple):
    value: float
    signature: str


class Measure(NamedTuple):
    """A sacrebleu metric, and the texts as it must see them."""

    metric: Metric
    systems: list[list[str]]
    references: list[str]


@dataclasses.dataclass(frozen=True)
class Scoring:
    language: str
    lowercase: bool = False
    pretokenized: bool = False
    split_compounds: bool = False

    @property
    def _primary(self) -> str:
        """The language without its region or script: zh for zh-CN."""
        return re.split("[-_]", self.language.lower())[0]

    @property
    def _tokenizer(self) -> str:
        return "none" if self.pretokenized else "char" if self._primary in _UNSPACED else f"moses-{self.language}"

    def tokens(self, lines: Sequence[str]) -> list[list[str]]:
        if self._tokenizer == "char":
            lines = [" ".join(line) for line in lines]
        elif not self.pretokenized:
            lines = moses.tokenize(lines, self.language)
        return [_TOKEN.findall(line.lower() if self.lowercase else line) for line in lines]

    def tokenized(self, lines: Sequence[str]) -> list[str]:
        lines = [" ".join(tokens) for tokens in self.tokens(lines)]
        if self.split_compounds:
            lines = [_HYPHEN.sub(r"\1 ##AT##-##AT## \2", line) for line in lines]
        # multi-bleu.perl splits at ASCII whitespace alone, sacrebleu at any. Escaping hides the rest from it.
        return [line.encode("unicode_escape").decode() for line in lines]

    def measures(self, systems: Sequence[Sequence[str]], references: Sequence[str]) -> dict[str, Measure]:
        for hypotheses in systems:
            if len(hypotheses) != len(references):
                raise UserError(f"{len(hypotheses)} hypotheses, but {len(references)} references; they must be aligned")
        if not references:
            raise UserError("there are no lines to score")
        tokenizer = "none" if self.pretokenized else _SACREBLEU_TOKENIZERS.get(self._primary, "13a")
        plain = [list(system) for system in systems], list(references)
        multi_bleu = BLEU(tokenize="none", smooth_method="none", force=True)
        return {
            "tokenized_bleu": Measure(multi_bleu, [self.tokenized(x) for x in systems], self.tokenized(references)),
            "sacrebleu": Measure(BLEU(self.lowercase, force=True, tokenize=tokenizer), *plain),
            "chrf": Measure(CHRF(lowercase=self.lowercase), *plain),
        }

    def scores(self, hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Score]:
        scores = {}
        for name, (metric, (system,), wanted) in self.measures([hypotheses], references).items():
            value = metric.corpus_score(system, [wanted]).score
            scores[name] = Score(value, self._signature() if name == "tokenized_bleu" else str(metric.get_signature()))
        return scores

    def _signature(self) -> str:
        case, compounds = "lc" if self.lowercase else "mixed", "split" if self.split_compounds else "whole"
        return f"multi-bleu|case:{case}|tok:{self._tokenizer}|compounds:{compounds}|smooth:none"
