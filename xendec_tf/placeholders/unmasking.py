"""Turns what a protected model wrote back into text, with every span of the source in it, whatever the model wrote."""

from typing import NamedTuple

from xendec_tf.placeholders import access_keys, escapes, inner_text, letters, numbers, patterns, spans, stand_ins
from xendec_tf.placeholders.masking import WHOLE, Masked
from xendec_tf.placeholders.patterns import CLOSING, GLUED, OPENING
from xendec_tf.placeholders.rules import Rules
from xendec_tf.placeholders.stand_ins import (
    EMPHASIS_END,
    EMPHASIS_START,
    END,
    ENDS,
    FOUND,
    FOUND_END,
    GAP,
    INLINE,
    NAME,
    NAMED,
    NARROW_NO_BREAK,
    NO_BREAK,
    NUMBER,
    SERIES,
    SPACED_WORD,
    SPECIFIER,
    STAND_IN,
    START,
    STARTS,
    SYMBOLS,
    TAG,
    TERM,
    WRAP,
    series,
    stand_in,
)
from xendec_tf.placeholders.string_ops import CUT, Ints, Mask, StringOps, Strings
from xendec_tf.text.languages import UNSPACED

_KEYS = len(SYMBOLS)
# The model read none of these, so it has no reason to write one.
_MADE_UP = (
    r"</?\w+/?>|\{\w*\}|%[a-z]\b|\b[a-z]+://[\w./-]*|\B--\w[\w-]*"
    rf"|[{{}}<>\[\]`\\_~*#|^@=\p{{Cc}}\x{{fffd}}\x{{2581}}\x{{e000}}-\x{{edff}}{stand_ins.TERM_END}{WRAP}-\x{{f8ff}}]"
)
_NO_BREAKS = f"[ {NO_BREAK}{NARROW_NO_BREAK}]+"
_SQUEEZE = r"\A +| +\z|( ) +", r"\1"
_WORD_END = rf" |[{UNSPACED}][\pM\p{{Pe}}、。{EMPHASIS_END}]*"

# Further roles. Punctuation would become part of a span that is fragile, and a sign at a line's start is Markdown.
_FRAGILE, _SIGN = stand_in(NAME, 6), stand_in(NAME, 7)
_AFTER_WORD, _BEFORE_WORD, _IN_WORDS = (stand_in(NAME, role) for role in (3, 4, 5))  # a tag such as <br> touches them
_IS_FRAGILE = r"\A[-'!:?;.]|[/@\\]|[%$&]\z"
_IS_SIGN = r"\A(?:[#>*+]+|==+|__+)\z"
_SPAN = f"{series(SPECIFIER)}{NAMED}{_FRAGILE}{_SIGN}"
_NUMBER = stand_in(NUMBER)
_CLOCK = stand_in(NUMBER, 1)  # 20 h 30, which needs no "heures" after it
_WORDLIKE = rf"(?:[^\PL{GLUED}]|[\d{_SPAN}{_NUMBER}{series(TERM)}])"
_WORD = r"\pL[\pL\pM'’-]*"
_EMPHASIS = f"[{EMPHASIS_START}{EMPHASIS_END}]"

# Spaces where a span would run into its neighbour. Matches cannot overlap, so each side has its own rule.
_APART = (
    (rf"{_CLOCK}(?: (?:heures?|h)\b)?", _NUMBER),
    (rf"({_NUMBER})\.( Uhr)", r"\1\2"),  # a time is no ordinal
    (rf"([{_SPAN}]\.?)({_WORDLIKE}|\()", r"\1 \2"),
    (rf"({_WORDLIKE}\.?)([{_SPAN}])", r"\1 \2"),
    (rf"({_FRAGILE}[.,;:!?)]*)[-/]*({_WORDLIKE})", r"\1 \2"),
    (rf"({_FRAGILE})([-/])", r"\1 \2"),
    (rf"([.,;:!?)])({_FRAGILE})|[-/]+({_FRAGILE})", r"\1 \2\3"),
    *[(rf"({_NUMBER}[.,:]?)({_NUMBER})", r"\1 \2")] * 2,
)
_TOUCHING = (rf" ([{_AFTER_WORD}{_IN_WORDS}])", r"\1"), (rf"([{_BEFORE_WORD}{_IN_WORDS}]) ", r"\1")
# Markup hugs its text, and takes the nearest word if it has none.
_HUGGING = (
    (rf"([{STARTS}]) ?-(\pL)", r"\1\2"),  # the model took the tag for the first part of a compound
    (rf"([{STARTS}][{STARTS} ]*)([{ENDS}][{ENDS} ]*)({_WORD})", r"\1\3\2"),
    (rf"({_WORD}) ?([{STARTS}][{STARTS} ]*)([{ENDS}])", r"\2\1\3"),
    *[(rf"([{STARTS}]+) +", r" \1"), (rf" +([{ENDS}]+)", r"\1 ")] * 2,
    (rf"([^ {OPENING}{START}{EMPHASIS_START}])({EMPHASIS_START})", r"\1 \2"),
    (rf"({EMPHASIS_END})([^ .,;:!?\-{CLOSING}{ENDS}])", r"\1 \2"),
    (rf"(!)({START})|({END})(\()", r"\1\3 \2\4"),  # or a link would be made of it, or an image
)
_BROKEN = (
    rf"{_EMPHASIS} ?{EMPHASIS_END}|{EMPHASIS_START} ?{_EMPHASIS}|\A{_SIGN}"
    rf"|{EMPHASIS_START}(?:{_NO_BREAKS}|\z)|(?:\A|{_NO_BREAKS}){EMPHASIS_END}"
)


class Restored(NamedTuple):
    texts: Strings
    repaired: Mask  # for each span, whether the repair placed it, and not the model
    doubts: dict[str, Mask]  # by their names in `records.DOUBTS`, the texts that have each


def unmask(ops: StringOps, masked: Masked, outputs: Strings, rules: Rules) -> Restored:
    """`outputs` are the translations of `masked.sources`, each a normalised line.

    >>> from xendec_tf.placeholders.masking import mask
    >>> ops, rules = StringOps(), Rules(Protection(), ("en", "de"))
    >>> masked = mask(ops, ops.strings(["Copy %s there"]), ops.strings([""]), rules)
    >>> unmask(ops, masked, ops.strings(["Kopiere dorthin"]), rules).texts.tolist()  # the model lost the stand-in
    ['Kopiere %s dorthin']
    """
    found, sent, language = masked.spans, masked.sent, rules.languages[1]
    outputs = _cleaned(ops, masked, letters.restore(ops, stand_ins.from_model(ops, outputs), language))
    outputs = numbers.without_half_days(ops, outputs, rules.languages)
    strings = ops.place(masked.segments, sent, ops.take(outputs, ops.argsort(masked.source_order)))
    changed = strings != masked.segments
    strings, missing = _with_each_stand_in(ops, masked, strings)
    failed = changed & ~ops.has_in(changed, strings, r"[\pL\pN]")
    failed &= ~ops.any_in(~missing, found.rows, strings)

    parts = ops.cut(strings, STAND_IN)
    symbols = ops.index(SYMBOLS, ops.found(parts)[0])
    origins = _origins(ops, masked, symbols, rules)
    moved = ops.take(symbols != ops.take(found.symbols, origins), ops.argsort(origins))

    roles = _roles(ops, masked)
    source = ops.fill(masked.segments, STAND_IN, roles)
    strings = _tidied(ops, masked, ops.rejoin(parts, ops.take(roles, origins), strings), changed, language)
    broken = ops.has_in(changed, strings, _BROKEN)
    failed |= broken & ~ops.has_in(broken, source, _BROKEN)
    strings, failed = _with_wraps(ops, masked, strings, source, failed)
    origins = ops.where(ops.take(failed, found.rows), ops.arange(origins), origins)

    strings = ops.apply_where(masked.capitals & sent, lambda x: letters.upper(ops, x, language), strings)
    term = ops.take(found.symbols, origins) >= TERM * SERIES
    strings = _with_terms(ops, masked, strings, ops.compress(origins, term), missing, language)
    texts = ops.rewrite(
        ops.join(strings, masked.rows, masked.owners),
        (rf"([。！？][\p{{Pe}}\p{{Pf}}]*){GAP}", r"\1"),
        (GAP, " "),
        (f" ?{NO_BREAK} ?", "\xa0"),
        (f" ?{NARROW_NO_BREAK} ?", "\u202f"),
    )
    texts = access_keys.put_back(ops, escapes.encode(ops, texts, masked.escapes, rules), masked.accelerators, language)
    texts = ops.fill(texts, WRAP, masked.wraps.values)
    texts = ops.fill(texts, STAND_IN, ops.take(found.values, ops.compress(origins, ~term)))
    owners = ops.take(masked.owners, masked.rows)
    unusable = ops.any_in(failed, owners, masked.flags)
    span_owners = ops.take(owners, found.rows)
    unsure = ops.any_in(found.unsure, span_owners, masked.flags)
    hidden_words = ops.any_in(ops.has(found.values, patterns.HIDDEN_WORDS), span_owners, masked.flags)
    return Restored(
        inner_text.nest(ops, texts, masked.flags),
        (missing | moved | ops.take(failed, found.rows)) & ops.take(sent, found.rows),
        {"unusable": unusable, "number": unsure, "untranslated": hidden_words},
    )


def insert(ops: StringOps, strings: Strings, items: Strings, rows: Ints, places: Ints) -> Strings:
    """Puts each item between the words of its row, about as far through it as `places` says."""
    if ops.none(rows >= 0):
        return strings
    words, word_rows = _words(ops, strings, rows)
    slots = (places * ops.count(word_rows, rows) + WHOLE // 2) // WHOLE
    return _between(ops, strings, words, word_rows, items, rows, slots)


def _words(ops: StringOps, strings: Strings, rows: Ints) -> tuple[Strings, Ints]:
    """The words of the strings of these rows, each with the space after it; and the row of each."""
    wanted = ops.count(rows, ops.arange(strings)) > 0
    words, word_rows = ops.split(ops.replace(ops.where(wanted, strings, ""), _WORD_END, rf"\0{CUT}"))
    filled = ops.str_len(words) > 0
    return ops.compress(words, filled), ops.compress(word_rows, filled)


def _between(
    ops: StringOps, strings: Strings, words: Strings, word_rows: Ints, items: Strings, rows: Ints, slots: Ints
) -> Strings:
    """Each item goes after as many words of its row as `slots` says."""
    # Both are sorted into one column. Adding the row keeps a row's last slot apart from the next row's first.
    item_keys: Ints = 2 * (ops.searchsorted(word_rows, rows) + slots + rows)
    word_keys: Ints = 2 * (ops.arange(words) + word_rows) + 1
    order = ops.argsort(ops.concatenate(item_keys, word_keys))
    pieces = ops.take(ops.concatenate(items, words), order)
    joined = ops.join(pieces, ops.take(ops.concatenate(rows, word_rows), order), strings)
    return ops.where(ops.count(rows, ops.arange(strings)) > 0, ops.replace(joined, *_SQUEEZE), strings)


def _cleaned(ops: StringOps, masked: Masked, outputs: Strings) -> Strings:
    """Without the syntax and the digits that the model made up."""
    found, owners = masked.spans, masked.source_owners
    kinds = found.symbols // SERIES
    span_owners = ops.take(masked.owners, ops.take(masked.rows, found.rows))
    has_numbers = ops.take(ops.any_in((kinds >= NUMBER) & (kinds < TERM), span_owners, masked.flags), owners)
    markup = ops.any_in((kinds <= NAME) & (found.roles != stand_ins.LOOSE), span_owners, masked.flags)
    markup = ops.take(markup | ops.has(masked.flags, "-format"), owners)
    ampersand = ops.has_in(markup, masked.sources, "&")

    # In plain prose, "per cent" may become "%", and "three" may become "3".
    outputs = ops.replace(outputs, _MADE_UP, "")
    outputs = ops.replace_in(has_numbers, outputs, r"\p{Nd}", "")
    outputs = ops.replace_in(markup, outputs, "[%$]", "")
    outputs = ops.replace_in(markup & ~ampersand, outputs, "&", "")
    return ops.rewrite(
        outputs,
        (r"[%$&]+([^ .,;:!?)%$&])", r" \1"),
        _SQUEEZE,
        (rf"\A(?:{_NO_BREAKS}|[-+]+(?: |\z))+|{_NO_BREAKS}\z", ""),  # a dash there would start a list
        (r"\A-(\pL)", r"\1"),
    )


def _with_each_stand_in(ops: StringOps, masked: Masked, strings: Strings) -> tuple[Strings, Mask]:
    """With the source's stand-ins, each as often; and for each span, whether the model had left it out."""
    found = masked.spans
    wanted = found.rows * _KEYS + found.symbols
    parts = ops.cut(strings, STAND_IN)
    written, rows = ops.found(parts)
    keys = rows * _KEYS + ops.index(SYMBOLS, written)
    surplus = ops.rank(keys) >= ops.count(wanted, keys)
    if not ops.none(surplus):
        strings = ops.rejoin(parts, ops.where(surplus, FOUND, written), strings)
        without = (f"(\\A| ){FOUND}-|{FOUND}", r"\1"), _SQUEEZE  # a compound's hyphen goes with it
        strings = ops.apply_where(ops.any_in(surplus, rows, strings), lambda x: ops.rewrite(x, *without), strings)
    missing = ops.rank(wanted) >= ops.count(keys, wanted)
    absent = " " + ops.take(ops.strings(SYMBOLS), ops.compress(found.symbols, missing)) + " "
    return insert(ops, strings, absent, ops.compress(found.rows, missing), ops.compress(found.places, missing)), missing


def _origins(ops: StringOps, masked: Masked, symbols: Ints, rules: Rules) -> Ints:
    """For each stand-in of the translation, its span. Specifiers keep the source's order, and so do tags."""
    found = masked.spans
    kinds = found.symbols // SERIES
    tag = (kinds >= TAG) & (kinds < NAME)
    # Where a tag holds a specifier, or another span is like a tag, nothing but numbers and terms may move.
    binding = ops.has_in(tag, found.values, f"{rules.ordered}|=.*{patterns.HOLE}")
    binding |= ops.has_in(~tag & (kinds <= NAME), found.values, patterns.PAIRED)
    tagged = ops.take(ops.any_in(tag, found.rows, masked.segments), found.rows)
    binding |= ops.has_in(tagged & ~tag, found.values, "[`<]")  # code must stay inside its element, or outside
    fixed = ops.take(ops.any_in(binding, found.rows, masked.segments), found.rows)

    def order(symbols: Ints) -> Ints:
        groups = ops.where(symbols < NAME * SERIES, symbols // SERIES * SERIES, symbols)
        return ops.argsort(found.rows * _KEYS + ops.where(fixed & (symbols < NUMBER * SERIES), 0, groups))

    return ops.take(order(found.symbols), ops.argsort(order(symbols)))


def _roles(ops: StringOps, masked: Masked) -> Strings:
    found = masked.spans
    plain = (found.roles == NAMED) | (found.roles == stand_in(SPECIFIER))
    refine = spans.by_pattern(ops, (_IS_SIGN, _SIGN), (_IS_FRAGILE, _FRAGILE), otherwise=NAMED)
    roles = ops.where(plain, ops.apply_where(plain, refine, found.values), found.roles)
    roles = ops.where(ops.has_in(roles == _NUMBER, found.values, numbers.HOURS), _CLOCK, roles)
    inline = roles == INLINE
    if ops.none(inline):
        return roles
    before, after = spans.neighbours(ops, masked.segments)
    after_word = ops.has_in(inline, before, rf"{SPACED_WORD}\z")
    before_word = ops.has_in(inline, after, rf"\A{SPACED_WORD}")
    roles = ops.where(before_word, _BEFORE_WORD, ops.where(after_word, _AFTER_WORD, roles))
    return ops.where(after_word & before_word, _IN_WORDS, roles)


def _tidied(ops: StringOps, masked: Masked, strings: Strings, changed: Mask, language: str) -> Strings:
    """The strings have roles for stand-ins. Those that the model left as they were need nothing."""
    found = masked.spans
    with_spans = changed & (ops.count(found.rows, ops.arange(strings)) > 0)
    strings = ops.apply_where(with_spans, lambda x: ops.rewrite(x, *_APART, *_TOUCHING), strings)
    paired = ops.has_in(with_spans, strings, f"[{STARTS}{ENDS}]")
    strings = ops.apply_where(paired, lambda x: ops.rewrite(x, *_HUGGING, _SQUEEZE), strings)

    # A label keeps its colon, which may be half of reStructuredText's ::, and an entry its capital.
    # An entry gains no full stop.
    label = ops.has_in(changed, masked.segments, r"[^.]:\z")
    strings = ops.replace_in(label, strings, r"([^.:： ])[. ]*\z", r"\1:")

    in_entry = ops.take(masked.flags != "", ops.take(masked.owners, masked.rows))
    unstopped = ops.has_in(changed & in_entry, masked.segments, rf"(?:\pL|{STAND_IN})\z")
    unstopped &= ~ops.has_in(unstopped, strings, r"(?:\.|\b(?:\pL|etc|usw|Nr|max|min))\.\z")
    strings = ops.replace_in(unstopped, strings, r"\.\z", "")
    capitalised = ops.has_in(changed & in_entry, masked.segments, r"\A\p{Lu}")
    strings = ops.apply_where(
        ops.has_in(capitalised, strings, r"\A\p{Ll}+(?:\P{Lu}|\z)"),
        lambda x: letters.capitalise(ops, x, language),
        strings,
    )

    # To MessageFormat, l'{name} opens a quotation. The other apostrophe is right in every dialect.
    braced = ops.any_in(ops.has(found.values, r"\A'?[{}]"), found.rows, strings)
    braced &= ~ops.has_in(braced, masked.segments, f"'{STAND_IN}")
    braced |= ops.take(masked.quoted, masked.rows)
    braced &= changed & ~ops.take(masked.escapes.doubled, masked.rows)
    curly = (rf"(\A| )'({STAND_IN})'", r"\1‘\2’"), (rf"'+({STAND_IN}|'|\z)", r"’\1"), (rf"({_FRAGILE})'", r"\1’")
    strings = ops.apply_where(braced, lambda x: ops.rewrite(x, *curly), strings)

    # In Markdown, "3. Mai" at the start would be a list.
    markers = ops.has(found.values, r"\A(?:[`*_~]|!?\[\z|\s*[#>+-]+ )")
    markdown = ops.take(ops.any_in(markers, ops.take(masked.rows, found.rows), masked.owners), masked.rows)
    return ops.replace_in(changed & markdown, strings, rf"\A({_NUMBER}|\d+)[.)]( |\z)", r"\1\2")


def _with_wraps(
    ops: StringOps, masked: Masked, strings: Strings, source: Strings, failed: Mask
) -> tuple[Strings, Mask]:
    """Puts the line breaks back, and the `source` in place of what has failed, or has fewer words than lines."""
    rows = masked.wraps.rows
    if ops.none(rows >= 0):
        return ops.where(failed, source, strings), failed
    # No line may start with what Markdown takes for a marker.
    marker = rf" ({_SIGN}|(?:[-+]+|(?:{_NUMBER}|\d+)[.)])(?: |\z))"
    wrapped = ops.count(rows, ops.arange(strings))
    for _ in range(2):  # matches cannot overlap
        strings = ops.replace_in(wrapped > 0, strings, marker, rf"{GAP}\1")
    lacking = ops.count(_words(ops, strings, rows)[1], ops.arange(strings)) <= wrapped
    failed |= (wrapped > 0) & lacking & masked.sent
    strings = ops.where(failed, source, strings)

    # Each line gets one word, and the other words are shared out.
    words, word_rows = _words(ops, strings, rows)
    count = ops.count(word_rows, rows)
    spare = count - 1 - ops.take(wrapped, rows)
    slots = ops.rank(rows) + 1 + (masked.wraps.places * spare + WHOLE // 2) // WHOLE
    slots = ops.where(spare < 0, ops.where(count > 0, count - 1, 0), slots)
    strings = _between(ops, strings, words, word_rows, ops.full(WRAP, rows), rows, slots)
    return ops.replace_in(wrapped > 0, strings, f" ?{WRAP} ?", WRAP), failed


def _with_terms(
    ops: StringOps, masked: Masked, strings: Strings, origins: Ints, missing: Mask, language: str
) -> Strings:
    """A term that the source wrote in another case follows it: into capitals, or with a capital at the start."""
    if ops.none(origins >= 0):
        return strings
    found = masked.spans
    terms = ops.take(found.values, origins)
    recased = ops.take(found.recased, origins)
    rows = ops.take(found.rows, origins)
    first = recased & (ops.rank(rows) < 1) & ~ops.has(terms, r"\p{Lu}")
    first = ops.has_in(first, ops.take(strings, rows), rf"\A[{series(TERM)}]")
    terms = ops.apply_where(first, lambda x: letters.capitalise(ops, x, language), terms)
    terms = ops.apply_where(recased & ops.take(masked.capitals, rows), lambda x: letters.upper(ops, x, language), terms)

    # A public model may write the term itself, beside its stand-in or in place of it. The stand-in then goes.
    parts = ops.cut(strings, f"[{series(TERM)}]")
    places = ops.flatnonzero(parts.found)
    words = _as_words(ops, terms)
    before = ops.contains(_as_words(ops, ops.take(parts.pieces, places - 1)) + FOUND, words + FOUND)
    after = ops.contains(FOUND + _as_words(ops, ops.take(parts.pieces, places + 1)), FOUND + words)
    has_next = ops.rank(rows) + 1 < ops.count(rows, rows)
    after &= ~(has_next & spans.shifted(ops, before))  # one written term must not stand for two
    elsewhere = ops.take(missing, origins) & (ops.count(rows, rows) < 2)
    elsewhere &= ops.contains(_as_words(ops, ops.take(strings, rows)), words)
    terms = ops.where(before | elsewhere, FOUND_END, ops.where(after, FOUND, terms))
    return ops.replace(ops.rejoin(parts, terms, strings), f"{FOUND} ?|\\A{FOUND_END} ?| ?{FOUND_END}", "")


def _as_words(ops: StringOps, strings: Strings) -> Strings:
    """In lower case, and with a space on each side of every word and sign, so that `contains` finds whole words."""
    return " " + ops.normalise(ops.replace(ops.lower(strings), r"[^\pL\pM\pN ]", r" \0 ")) + " "
