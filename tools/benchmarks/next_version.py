"""Scores the job that a translation team has at each release: the last version is translated, and the next is not.

    next_version.py MODEL OLD NEW [--entries 500] [--seed 0]

MODEL is a run or an export. OLD and NEW are folders of .po files. The entries that only NEW has are filled by
`translate`, with OLD as the memory and without, and scored in chrF against NEW's translators. Two baselines stand
beside them: the nearest old translation as it is, and that from a match of 0.7 up with the model below it.
"""

import argparse
import pathlib
import random
import re
import subprocess
import sys
import tempfile

import polib
import rapidfuzz
import sacrebleu

BANDS = (0, 0.5), (0.5, 0.7), (0.7, 0.85), (0.85, 1.01), (0, 1.01)


def entries(folder: pathlib.Path) -> dict[str, polib.POEntry]:
    """The finished singular entries, by source."""
    found: dict[str, polib.POEntry] = {}
    for path in sorted(folder.rglob("*.po")):
        for entry in polib.pofile(path).translated_entries():
            if not entry.msgid_plural:
                found.setdefault(entry.msgid, entry)
    return found


def template(wanted: list[polib.POEntry]) -> polib.POFile:
    empty = polib.POFile()
    empty.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    empty.extend(polib.POEntry(msgid=x.msgid, msgctxt=x.msgctxt, flags=x.flags) for x in wanted)
    return empty


def fill(model: pathlib.Path, wanted: list[polib.POEntry], *flags: str) -> list[str]:
    """An entry that is left empty counts as its source."""
    kind = "run_dir" if (model / "run.json").exists() else "export_dir"
    with tempfile.TemporaryDirectory() as folder:
        template(wanted).save(f"{folder}/new.pot")
        files = f"--input={folder}/new.pot", f"--output={folder}/new.po"
        done = subprocess.run(
            [sys.executable, "-m", "xendec_tf.translate", f"--{kind}={model}", *files, *flags],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        return [entry.msgstr or entry.msgid for entry in polib.pofile(f"{folder}/new.po")]


def nearest(wanted: list[polib.POEntry], old: list[polib.POEntry]) -> tuple[list[float], list[str]]:
    """For each entry: how well the nearest old source matches it, by edit distance over words; and its translation."""

    def words(text: str) -> list[str]:
        return re.findall(r"\w+|[^\w\s]", text.lower())

    scorer = rapidfuzz.distance.Levenshtein.normalized_similarity
    table = rapidfuzz.process.cdist([words(x.msgid) for x in wanted], [words(x.msgid) for x in old], scorer=scorer)
    return table.max(1).tolist(), [old[index].msgstr for index in table.argmax(1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    for name in ("model", "old", "new"):
        parser.add_argument(name, type=pathlib.Path)
    parser.add_argument("--entries", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    old = entries(flags.old)
    added = [x for x in entries(flags.new).values() if x.msgid not in old and x.msgid != x.msgstr]
    wanted = random.Random(flags.seed).sample(added, min(flags.entries, len(added)))
    matches, copied = nearest(wanted, list(old.values()))
    alone = fill(flags.model, wanted)
    systems = {
        "model": alone,
        "nearest": copied,
        "switch": [c if match >= 0.7 else a for match, c, a in zip(matches, copied, alone, strict=True)],
        "with memory": fill(flags.model, wanted, "--memory", flags.old),
    }
    print(f"{len(wanted)} of {len(added)} new entries; {len(old)} old ones")
    print(f"{'match':12}{'entries':>8}", *(f"{name:>12}" for name in systems))
    for low, high in BANDS:
        rows = [row for row, match in enumerate(matches) if low <= match < high]
        if rows:
            references = [[wanted[row].msgstr for row in rows]]
            scores = (
                sacrebleu.corpus_chrf([texts[row] for row in rows], references).score for texts in systems.values()
            )
            print(f"{f'{low} to {min(high, 1)}':12}{len(rows):8}", *(f"{score:12.1f}" for score in scores))


if __name__ == "__main__":
    main()
