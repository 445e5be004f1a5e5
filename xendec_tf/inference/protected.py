"""Search with a `Shield` round it: a text is translated sentence by sentence, and put together again."""

import collections
from collections.abc import Callable

from xendec_tf.inference.engines.engine import Candidate
from xendec_tf.text.protection.shield import Shield, Tally

Found = list[list[tuple[str, Candidate]]]  # for each text, its translations, best first


def translate(shield: Shield, texts: list[str], search: Callable[[list[str], list[int]], Found], tally: Tally) -> Found:
    """`search` takes sentences, and the index of each one's text.

    A text's k-th translation is made of the k-th of each sentence, or its best if it has fewer. Their scores add up.
    """
    draft = shield.hide(shield.ops.strings(texts))
    owners = draft.rows[draft.sent].tolist()
    sentences = search(draft.sources.tolist(), owners)
    members = collections.defaultdict(list)
    for index, owner in enumerate(owners):
        members[owner].append(index)
    found: Found = [[] for _ in texts]
    for k in range(max(map(len, sentences), default=1)):
        chosen = [each[k if k < len(each) else 0] for each in sentences]
        restored = shield.restore(draft, shield.ops.strings([text for text, _ in chosen]))
        if not k:
            tally.add(draft, restored)
        for owner, text in enumerate(restored.texts.tolist()):
            if not k or any(k < len(sentences[index]) for index in members[owner]):
                parts = [chosen[index][1] for index in members[owner]]
                whole = Candidate([x for part in parts for x in part.ids], sum((part.score for part in parts), 0.0))
                found[owner].append((text, whole))
    return found
