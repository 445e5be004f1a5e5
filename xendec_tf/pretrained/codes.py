"""Which languages a public model has. Some have codes of their own, and OPUS-MT often several tags for a language."""

import functools
import re
from collections.abc import Sequence

import langcodes
from langcodes.registry_parser import parse_registry

from xendec_tf.core.errors import UserError, suggestion
from xendec_tf.text import languages

_SPELLINGS = {"jap": "ja", "pob": "pt-BR", "zhs": "zh-Hans", "zht": "zh-Hant", "kor_Hang": "ko", "ns": "nso"}
# The languages that a code also serves, where the model has none nearer.
_ALSO = dict.fromkeys(("sh", "hbs"), ("hr", "bs")) | {"no": ("nb",), "nor": ("nb",), "nb": ("no",), "nob": ("no",)}
_ALSO |= {"nob_Latn": ("no",), "pbt_Arab": ("ps",), "quy_Latn": ("qu",), "fuv_Latn": ("ff",)}  # NLLB's


@functools.cache
def _names() -> dict[str, str]:
    """The English name of each single language, by its code."""
    entries = (entry for entry in parse_registry() if entry.get("Type") == "language")
    return {x["Subtag"]: x["Description"][0] for x in entries if x.get("Scope") in (None, "macrolanguage")}


def english_name(language: str) -> str:
    return _names().get(languages.primary(language), language).partition(" (")[0]  # Swahili (macrolanguage)


def _meaning(code: str) -> str:
    return _SPELLINGS.get(code, code)


def declared(text: str | None) -> list[str]:
    """The languages in `fr+es` or `ces_slk`. None, if the text names a group, as `roa`, `mul` and `ROMANCE` do."""
    codes = re.split(r"\+|_(?=[a-z]{3})", text) if text else []
    return codes if all(languages.primary(_meaning(code)) in _names() for code in codes) else []


def serves(code: str, language: str) -> bool:
    return any(languages.same(each, language) for each in (_meaning(code), *_ALSO.get(code, ())))


def choose_tag(model: str, tags: Sequence[str], language: str, named: str = "") -> str | None:
    """Of `tags`, which are without their brackets, the one that the user `named`, or else the best for the language."""
    if named:
        if named not in tags:
            raise UserError(f"{model} has no tag {named}{suggestion(named, tags)}")
        return named
    # A bare `cmn` was learnt from the few lines whose script could not be told.
    wanted = "zh-Hans" if languages.standard(language) == "zh" else language
    ranked = sorted(tags, key=_rank)
    exact = [(_meaning(tag), tag) for tag in ranked]
    near = [(code, tag) for tag in ranked for code in _ALSO.get(tag, ())]
    for offers in (exact, near):
        (index,) = languages.match((wanted,), tuple(code for code, _ in offers))
        if index is not None and languages.compatible(wanted, offers[index][0]):
            return offers[index][1]
    return None


def _rank(tag: str) -> tuple[bool, bool]:
    """Among tags that fit alike, one with a script is first, and then the language's own code: `ron` before `mol`."""
    language = languages.primary(tag)
    own = language, langcodes.LANGUAGE_ALPHA3.get(language)
    return not languages.names_script(tag), tag.partition("_")[0] not in own


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name:.20}" for name in names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
