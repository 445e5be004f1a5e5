"""Exports with the description that the first release wrote."""

import json
import shutil


def as_format_1(version, folder):
    shutil.copytree(version, folder)
    stored = json.loads((folder / "xendec.json").read_text())
    kept = {name: stored[name] for name in ("source_lang", "target_lang", "text", "decoding")}
    (folder / "xendec.json").write_text(json.dumps(kept | {"format": 1}))
    if (folder / "saved_model.pb").exists():
        (folder / "vocabulary.model").unlink()
    return folder
