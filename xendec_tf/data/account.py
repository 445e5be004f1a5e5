"""What `prepare` read, kept and dropped, in words."""

from collections.abc import Iterator
from typing import Any

from xendec_tf.data.cleaning import dropped
from xendec_tf.data.corpus import MANIFEST, Corpus
from xendec_tf.data.filters import describe

_LISTED = 20


def report(corpus: Corpus) -> str:
    manifest = corpus.manifest
    lines = [f"{corpus.folder}: {corpus.source_lang} to {corpus.target_lang}, {corpus.vocabulary.size:,} word pieces"]
    for name, part in manifest["parts"].items():
        kept = part["read"] - sum(part["dropped"].values())
        examples = f", as {part['kept']:,} examples" * (kept != part["kept"])
        lines.append(f"  {name}: kept {kept:,} of {part['read']:,}{examples}; dropped: {describe(part['dropped'])}")
        lines += _files(manifest, name)
        lines += [
            f"    {x['name']}: kept {x['kept']:,}, for {x['share']:.1%} of the updates" for x in part.get("pools", ())
        ]
    for name, count in manifest["sets"].items():
        taken = name in manifest.get("held_out", ())
        lines.append(f"  {name}: {count:,} lines" + ", held out from the training pairs" * taken)
        lines += _files(manifest, name)
        if len(own := corpus.set_lines(name)) > 1:
            lines += [f"    {label}: {x.stop - x.start:,} lines, scored on their own" for label, x in own.items()]
    if manifest.get("clean"):
        lines.append(f"  {corpus.folder / dropped.FILE_NAME} lists what --clean dropped")
    return "\n".join(lines)


def _files(manifest: dict[str, Any], name: str) -> Iterator[str]:
    found = manifest.get("files", {}).get(name, [])
    for file in found[:_LISTED]:
        left_out = ", ".join(f"{count:,} {why}" for why, count in file["left_out"].items())
        yield f"    read {file['read']:,} from {file['name']}" + f"; left out: {left_out}" * bool(left_out)
    if more := found[_LISTED:]:
        yield f"    read {sum(x['read'] for x in more):,} from {len(more):,} more files, which {MANIFEST} lists"
