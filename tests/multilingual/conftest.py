"""A synthetic corpus: the same few words in three languages, in any order. No pair shows German-French."""

import itertools
import random

import pytest

from tests import support

WORDS = {
    "en": ["one", "two", "three", "four", "red", "green", "dog", "cat", "house", "tree"],
    "de": ["eins", "zwei", "drei", "vier", "rot", "grün", "hund", "katze", "haus", "baum"],
    "fr": ["un", "deux", "trois", "quatre", "rouge", "vert", "chien", "chat", "maison", "arbre"],
}
LANGUAGES = "--source_lang=en,de,fr", "--target_lang=en,de,fr"
MEANINGS = random.Random(0).sample([x for n in (3, 4) for x in itertools.permutations(range(10), n)], 2500)


def said(language, meanings):
    return [" ".join(WORDS[language][word] for word in meaning) for meaning in meanings]


def aligned(prefix, languages, meanings):
    for language in languages:
        support.write(f"{prefix}.{language}", said(language, meanings))
    return prefix


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multilingual")
    aligned(folder / "ende", ("en", "de"), MEANINGS[:1600])
    aligned(folder / "enfr", ("en", "fr"), MEANINGS[1600:2000])
    aligned(folder / "dev", WORDS, MEANINGS[2000:2020])
    aligned(folder / "test", WORDS, MEANINGS[2020:2050])
    aligned(folder / "mono", ("de", "fr"), MEANINGS[2100:])
    return folder


def corpus_flags(texts):
    return *LANGUAGES, "--train", texts / "ende", texts / "enfr", "--dev", texts / "dev", "--test", texts / "test"


@pytest.fixture(scope="session")
def prepared(texts):
    own = "--mono", texts / "mono", "--noprotect", "--vocab_size=400", f"--data_dir={texts / 'prepared'}"
    support.succeed("prepare", *corpus_flags(texts), *own)
    return texts / "prepared"
