"""Reads and compares language codes: `ja`, `jpn`, `jpn_Jpan` and `JA-jp` all name Japanese."""

import functools
import re
from collections.abc import Collection, Sequence

import langcodes
import regex

from xendec_tf.core.errors import UserError

Direction = tuple[str, str]  # a source language and a target language

# The scripts that are written without spaces, for use between brackets in a pattern.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED_SCRIPTS = {"Hans", "Hant", "Hani", "Jpan", "Hira", "Kana", "Thai", "Laoo", "Khmr", "Mymr", "Tibt"}
# How POSIX locales name a script, as in sr@latin.
_MODIFIERS = {"latin": "Latn", "latn": "Latn", "iqtelif": "Latn", "cyrillic": "Cyrl", "devanagari": "Deva"}
# Languages that are commonly written in more than one script.
_SEVERAL_SCRIPTS = {"az", "be", "bs", "kk", "ks", "ku", "mn", "pa", "sd", "sr", "tt", "ug", "uz", "zh"}


@functools.lru_cache(1024)
def _parsed(code: str) -> langcodes.Language:
    """Any word may serve as a code. One that no standard knows stands for itself."""
    modifier = code.strip().partition("@")[2].lower().removeprefix("ijekavian")
    code = re.split("[.@]", code.strip())[0]  # de_DE.UTF-8
    try:
        parsed = langcodes.Language.get(code).prefer_macrolanguage()
    except ValueError:
        language, _, rest = code.lower().replace("_", "-").partition("-")
        return langcodes.Language.make(language=language, private=f"x-{rest}" if rest else None)
    return parsed.update_dict({"script": _MODIFIERS[modifier]}) if modifier in _MODIFIERS else parsed


def primary(code: str) -> str:
    """The language without its script or region, in two letters where it has such a code."""
    return _parsed(code).language or code.lower()


def standard(code: str) -> str:
    """The code as BCP 47 spells it: `pt-BR` for `por_br`."""
    return _parsed(code).to_tag()


def name(code: str) -> str:
    """In English, or the code itself if no standard knows it."""
    import babel

    try:
        return babel.Locale.parse(standard(code), sep="-").english_name or code
    except (ValueError, babel.UnknownLocaleError):
        return babel.Locale("en").languages.get(primary(code), code)


def script(code: str) -> str:
    """The script that the code names, else the usual one: `Cyrl` for `sr`, `Hant` for `zh-TW`."""
    return _parsed(code).maximize().script or ""


def _is_bare(code: str) -> bool:
    """Whether the code names neither a script nor a region."""
    return not (_parsed(code).script or _parsed(code).territory)


def names_script(code: str) -> bool:
    """Whether the code settles the script, as `sr-Latn` does, and for Chinese a region too."""
    return not _is_bare(code) if same(code, "zh") else bool(_parsed(code).script)


def unspaced(code: str) -> bool:
    """Whether the language is written without spaces between its words."""
    return script(code) in _UNSPACED_SCRIPTS


def same(first: str, second: str) -> bool:
    """Whether two codes name one language, in whatever script or region."""
    return primary(first) == primary(second)


def compatible(first: str, second: str, any_region: bool = False) -> bool:
    """Whether a model of one code serves the other: one language, one script, and no two different regions.

    `pt` is compatible with `pt-BR`, but `pt-PT` is not. Nor is `sr` with `sr-Latn`, or `zh` with `zh-TW`.
    """
    return (
        same(first, second) and script(first) == script(second) and (any_region or not _regions_differ(first, second))
    )


def _regions_differ(first: str, second: str) -> bool:
    return len({_parsed(first).territory, _parsed(second).territory} - {None}) == 2


def has_several_scripts(code: str) -> bool:
    return primary(code) in _SEVERAL_SCRIPTS


def script_of_text(text: str) -> str | None:
    """The script that a sample is written in, or None if it is too short to tell."""
    counts = {name: len(regex.findall(rf"\p{{{name}}}", text)) for name in ("Cyrl", "Arab", "Deva", "Guru", "Mong")}
    counts["Latn"] = len(regex.findall(r"\p{Latn}", text)) // 4  # text in any script holds Latin names and code
    for character in regex.findall(r"\p{Han}", text):
        # GB 2312 holds the simplified characters, and Big5 the traditional ones.
        simplified, traditional = (bool(character.encode(charset, "ignore")) for charset in ("gb2312", "big5"))
        if simplified != traditional:
            name = "Hans" if simplified else "Hant"
            counts[name] = counts.get(name, 0) + 1
    best = max(counts, key=counts.__getitem__)
    if best == "Latn" and regex.search(r"\p{Han}", text):  # characters that both kinds of Chinese share
        return None
    return best if counts[best] else None


def _distance(wanted: str, offered: str) -> int | None:
    """0 for the same code, more for a wider or narrower one, None for another language, region or script."""
    if not same(wanted, offered) or _regions_differ(wanted, offered):
        return None
    if _parsed(wanted) == _parsed(offered):
        return 0
    if script(wanted) != script(offered):
        return 3 if _is_bare(wanted) or _is_bare(offered) else None
    return 1 if _parsed(wanted).maximize().territory == _parsed(offered).maximize().territory else 2


def two_scripts(code: str, first: str, second: str) -> UserError:
    """The error for a code that fits text in two scripts. `first` and `second` say where each was found."""
    return UserError(
        f"{code} fits two scripts, {first} and {second}; add the script to the code, as in sr-Latn or zh-Hant"
    )


@functools.lru_cache(1024)
def match(wanted: tuple[str, ...], offered: tuple[str, ...]) -> tuple[int | None, ...]:
    """For each wanted code, the index of the offered one that serves it best. None serves two."""
    distances = [(_distance(a, b), i, j) for i, a in enumerate(wanted) for j, b in enumerate(offered)]
    fits = sorted(fit for fit in distances if fit[0] is not None)
    indices: list[int | None] = [None] * len(wanted)
    for distance, i, j in fits:
        if indices[i] is not None or j in indices:
            continue
        indices[i] = j
        rivals = [offered[other] for _, own, other in fits if own == i and other not in indices]
        for rival in rivals:
            if distance and _is_bare(wanted[i]) and script(rival) != script(offered[j]):
                raise two_scripts(wanted[i], offered[j], rival)
    return tuple(indices)


def places(wanted: Sequence[str], offered: Sequence[str]) -> list[int] | None:
    """`match`, if every wanted code is served."""
    found = [index for index in match(tuple(wanted), tuple(offered)) if index is not None]
    return found if len(found) == len(wanted) else None


def listed(codes: str) -> list[str]:
    """The codes of a value such as "en,de"."""
    return [code.strip() for code in codes.split(",") if code.strip()]


def standard_list(codes: str) -> str:
    return ",".join(map(standard, listed(codes)))


def directions(source_langs: str, target_langs: str) -> list[Direction]:
    """Each listed source with each other listed target."""
    return [(a, b) for a in listed(source_langs) for b in listed(target_langs) if standard(a) != standard(b)]


def label(direction: Direction) -> str:
    """Such as "en-de", or "en-pt_BR"."""
    return "-".join(code.replace("-", "_") for code in direction)


def in_words(offered: Collection[Direction]) -> str:
    """Such as "en to de, fr; de to en"."""
    sources = dict.fromkeys(source for source, _ in offered)
    return "; ".join(f"{source} to {', '.join(b for a, b in offered if a == source)}" for source in sources)


def fitting(offered: Collection[Direction], source_lang: str = "", target_lang: str = "") -> list[Direction]:
    """The directions that serve these codes best. An empty code fits any."""
    found = list(offered)
    for side, code in enumerate((source_lang, target_lang)):
        if code:
            served = [x for x in found if compatible(code, x[side], any_region=side == 0)]
            found = [x for x in served if standard(x[side]) == standard(code)] or served
    return found


def lacking(offered: Collection[Direction], wanted: Collection[Direction]) -> list[Direction]:
    """The wanted directions that no offered one serves. None serves two targets, such as de-DE and de-CH."""
    targets: dict[Direction, str] = {}
    served = set()
    for direction in sorted(wanted, key=lambda x: x not in offered):
        for own in fitting(offered, *direction)[:1]:
            if targets.setdefault(own, direction[1]) == direction[1]:
                served.add(direction)
    return [direction for direction in wanted if direction not in served]


def choose(offered: Collection[Direction], source_lang: str = "", target_lang: str = "") -> Direction:
    """The one direction that these codes leave."""
    found = fitting(offered, source_lang, target_lang)
    if len(found) == 1:
        return found[0]
    if found:
        missing = [
            name for side, name in enumerate(("source_lang", "target_lang")) if len({x[side] for x in found}) > 1
        ]
        raise UserError(f"name the {' and the '.join(missing)}: the model translates {in_words(found)}")
    asked = " ".join(f"{word} {code:.40}" for word, code in (("from", source_lang), ("into", target_lang)) if code)
    raise UserError(f"the model does not translate {asked}; it translates {in_words(offered)}")
