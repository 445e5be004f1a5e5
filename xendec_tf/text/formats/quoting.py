"""Whether the quotes of a tab-separated file are text, as in most corpora, or a spreadsheet's quoting."""

import re
from collections.abc import Iterable

from xendec_tf.text.reader import MAX_LINE_BYTES

_QUOTED = r'"(?:[^"]++|"")*+"'
_CELL = re.compile(rf'{_QUOTED}|[^"\t\n]++')
_ROW = re.compile(rf'(?:{_QUOTED}|[^"\t\n]*+)(?:\t(?:{_QUOTED}|[^"\t\n]*+))*+\n?')


def is_a_spreadsheets(lines: Iterable[str]) -> bool:
    """True if every quote can be quoting, and some can hardly be anything else. Most corpora settle it early."""
    doubled = spanning = bare_text = bare_comma = False
    quoted = with_comma = size = 0
    tabs: set[int] = set()
    pending: list[str] = []
    for line in lines:
        if len(tabs) < 2 and not line.isspace():
            tabs.add(line.count("\t"))
        if not pending and '"' not in line:
            bare_text, bare_comma = bare_text or any(map(str.isalpha, line)), bare_comma or "," in line
            continue
        is_open = bool(pending) != line.count('"') % 2
        pending.append(line)
        if is_open:
            if (size := size + len(line)) > MAX_LINE_BYTES:
                return False
            continue
        row, pending, size = "".join(pending), [], 0
        if not _ROW.fullmatch(row):
            return False
        for cell in _CELL.findall(row):
            if cell[0] == '"':
                quoted, with_comma = quoted + 1, with_comma + ("," in cell)
                doubled, spanning = doubled or '"' in cell[1:-1], spanning or "\n" in cell or "\t" in cell
            else:
                bare_text, bare_comma = bare_text or any(map(str.isalpha, cell)), bare_comma or "," in cell
    all_text = quoted > 2 and not bare_text  # LibreOffice, with "quote all text cells"
    all_commas = quoted > 2 and with_comma == quoted and not bare_comma  # Excel
    return not pending and (doubled or (spanning and len(tabs) > 1) or all_text or all_commas)


def looks_quoted(cells: list[str]) -> bool:
    wrapped = [cell[1:-1] for cell in cells if re.fullmatch(_QUOTED, cell)]
    return len(wrapped) == len(cells) or any('"' in cell for cell in wrapped)
