"""Word alignments from attention between pieces."""

import numpy as np

from xendec_tf.text.vocabulary import WORD_START


def words_of_pieces(pieces: list[str], tokenised: str, text: str) -> np.ndarray:
    """For each piece of `tokenised`, the index of its word in `text`. The two differ at most in their spaces."""
    token_lengths = [len(token) for token in tokenised.replace(WORD_START, " _").split()]
    token_starts = np.cumsum([0, *token_lengths])
    tokens = np.minimum(np.cumsum([piece.startswith(WORD_START) for piece in pieces]) - 1, len(token_lengths))
    word_ends = np.cumsum([len(word) for word in text.split()])
    return np.minimum(np.searchsorted(word_ends, token_starts[tokens.astype(int)], "right"), len(word_ends) - 1)


def links(attention: np.ndarray, source_words: np.ndarray, target_words: np.ndarray) -> list[tuple[int, int]]:
    """Links each target word to the source word that its pieces attend to most. EOS takes no part."""
    if not (len(source_words) and len(target_words)):
        return []
    mass = np.zeros((target_words.max() + 1, source_words.max() + 1))
    np.add.at(mass, (target_words[:, None], source_words), attention[: len(target_words), : len(source_words)])
    return sorted((int(source), target) for target, source in enumerate(mass.argmax(1)))
