"""A public model for the directions that are asked of it."""

import dataclasses
import logging
from typing import Any

import numpy as np

from xendec_tf.core.errors import UserError
from xendec_tf.pretrained import codes
from xendec_tf.pretrained.families import M2M100, Prefix, new_tag, read_family
from xendec_tf.pretrained.folder import CONFIG, ModelFolder, Origin
from xendec_tf.pretrained.vocabulary import map_vocabulary
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction
from xendec_tf.text.processor import TextProcessor

log = logging.getLogger(__name__)

_MUTED = 15.0  # how far an added piece's logit starts below that of the row that it copies
_OUTPUTS = "lm_head.weight"
_UNREAD = "EncDecAttention.relative_attention_bias.weight", "embed_positions.weights"  # stored by T5, and by M2M-100


def model_settings(name: str) -> dict[str, Any]:
    """The fields of `Model`, which do not depend on the languages."""
    return read_family(ModelFolder(name)).settings()


class PublicModel:
    """Making one checks all but the weights, which are not yet downloaded. `name` is a folder, or hf://OWNER/NAME.

    The languages may be lists between commas, and `tag` then has one for each target. A direction that the model lacks
    is refused, unless it is to be taught: then it gets a prefix, and is among the `new_directions`.
    """

    def __init__(
        self,
        name: str,
        source_lang: str,
        target_lang: str,
        processor: TextProcessor,
        tag: str = "",
        teach: bool = False,
    ) -> None:
        if processor.moses:
            raise UserError(f"{name} reads raw text, so it cannot be used with --moses")
        self.folder = ModelFolder(name)
        self._family = read_family(self.folder)
        self.settings = self._family.settings()
        self._tokenisers = theirs = self._family.tokenisers(self.folder)
        prefixes = self._prefixes(languages.standard_list(source_lang), languages.standard_list(target_lang), tag)
        self.new_directions = [direction for direction, prefix in prefixes.items() if prefix.lack]
        if self.new_directions and not teach:
            raise UserError(f"{name} translates {prefixes[self.new_directions[0]].lack}; choose another model")
        pieces = {direction: prefix.pieces for direction, prefix in prefixes.items()}
        tags = (piece for prefix in pieces.values() for piece in prefix if piece in theirs.tags.values())
        self._tag = ", ".join(dict.fromkeys(tags))
        protect = processor.protection is not None
        self._mapped = map_vocabulary(theirs, pieces, protect, spell=protect or bool(self.new_directions))
        self.vocabulary = self._mapped.vocabulary
        if (forces_target := isinstance(self._family, M2M100)) or "," in source_lang + target_lang:
            self.vocabulary = self.vocabulary.with_prefixes(self._mapped.prefixes, forces_target)

    def _prefixes(self, source_lang: str, target_lang: str, tag: str) -> dict[Direction, Prefix]:
        targets = languages.listed(target_lang)
        if not (targets and source_lang):
            raise UserError("name a source language and a target language")
        tags = [each.strip("<> ") for each in tag.split(",")] if tag else [""] * len(targets)
        if tag and not self._tokenisers.tags:
            raise UserError(f"{self.folder.name} has no tags for its target languages; leave out --target_tag")
        if len(tags) != len(targets):
            raise UserError(f"--target_tag needs one tag for each of {target_lang}, between commas; one may be empty")
        prefixes: dict[Direction, Prefix] = {}
        paraphrase = [(targets[0], targets[0])]  # both lists name one and the same language
        for source, target in dict.fromkeys(languages.directions(source_lang, target_lang) or paraphrase):
            prefix = self._family.prefix(self.folder, self._tokenisers, source, target, tags[targets.index(target)])
            if twins := [b for (a, b), other in prefixes.items() if a == source and other.pieces == prefix.pieces]:
                prefix = Prefix([*prefix.pieces, new_tag(target)], prefix.lack or f"into {twins[0]} and {target} alike")
            prefixes[source, target] = prefix
        return prefixes

    def origin(self) -> Origin:
        origin, inherited = self.folder.origin(), self._tokenisers.licence
        proviso = "" if inherited in origin.licence else f", but {inherited} for the original weights"
        return dataclasses.replace(origin, licence=origin.licence + proviso, tag=self._tag)

    def weights(self) -> dict[str, np.ndarray]:
        """Under our names. A projection that has no bias there gets one of zeros."""
        theirs = self.folder.weights()
        query_scale = self._family.scales()[2]
        ours = self._tables(theirs)
        depths = self.settings["layers"], self.settings["decoder_layers"] or self.settings["layers"]
        for stack, depth in zip(("encoder", "decoder"), depths, strict=True):
            for name, stored in self._family.names(stack, depth):
                weight = self._first(theirs, f"{stored}.weight")
                del theirs[f"{stored}.weight"]
                bias = theirs.pop(f"{stored}.bias", None)
                if name.endswith("relative"):
                    ours[f"{name}/table"] = weight
                elif name.endswith("norm"):
                    ours |= {f"{name}/gamma": weight} | ({} if bias is None else {f"{name}/beta": bias})
                else:
                    ours[f"{name}/kernel"] = weight.T * query_scale if name.endswith("query") else weight.T
                    ours[f"{name}/bias"] = np.zeros(weight.shape[:1], np.float32) if bias is None else bias
        for name, weight in theirs.items():
            self._check_unused(name, weight)
        return ours

    def _check_unused(self, name: str, weight: np.ndarray) -> None:
        if name.endswith("embed_positions.weight"):
            width = self.settings["width"]
            angles = np.arange(weight.size // width)[:, None] * 10_000 ** -(np.arange(0, width, 2) / width)
            sinusoids = np.hstack([np.sin(angles), np.cos(angles)])
            if weight.shape != sinusoids.shape or not np.allclose(weight, sinusoids, atol=0.01):  # perhaps in bfloat16
                raise self.misfit(f"{name:.100}, which should be Marian's sinusoids")
        elif not name.endswith(_UNREAD):
            raise self.misfit(f"{name:.100}, for which it has no place")

    def _take_tables(self, theirs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Removes the input table, the output table and their copies from `theirs`, and returns the two."""
        family = self._family
        names = (*family.tables, _OUTPUTS) if family.tied else family.tables
        inputs = self._first(theirs, *names)
        for name in names:
            if np.array_equal(theirs.pop(name, inputs), inputs):
                continue
            if not (name == _OUTPUTS and self.settings["positions"] == "marian"):
                raise self.misfit(f"{name}, which should be tied")
            # Marian trained these models with one table. The other is a leftover of their conversion.
            log.info("%s has a stale %s; its shared table is used, as its %s says", self.folder.name, name, CONFIG)
        outputs = inputs if family.tied else self._first(theirs, _OUTPUTS)
        theirs.pop(_OUTPUTS, None)
        return inputs, outputs

    def _tables(self, theirs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        input_scale, output_scale, _ = self._family.scales()
        inputs, outputs = self._take_tables(theirs)
        bias = theirs.pop("final_logits_bias", np.zeros(inputs.shape[:1], np.float32)).ravel()
        shape = self._tokenisers.size, self.settings["width"]
        if not inputs.shape == outputs.shape == shape or len(bias) != len(inputs):
            raise self.misfit("the embedding table")
        tables = {"tables/bias": bias[self._mapped.rows] - np.float32(_MUTED) * self._mapped.added}
        table = self._reordered(inputs, input_scale)
        if not self.settings["tie_embeddings"]:
            logits = self._reordered(outputs, output_scale)
            return tables | {"tables/source": table, "tables/target": table, "tables/logits": logits}
        return tables | {"tables/shared": table}

    def _reordered(self, theirs: np.ndarray, scale: float) -> np.ndarray:
        """A table by our ids. A new tag starts as the mean of its language's tags (zh for zh-Hant), or else of all."""
        table, tags = theirs[self._mapped.rows], self._tokenisers.tags
        for new in self._mapped.new_tags if tags else ():
            kin = [piece for code, piece in tags.items() if codes.serves(code, new.strip("<>"))] or tags.values()
            table[self.vocabulary.ids([new])] = table[self.vocabulary.ids(kin)].mean(0)
        return np.multiply(table, scale, out=table)

    def _first(self, theirs: dict[str, np.ndarray], *names: str) -> np.ndarray:
        for name in names:
            if name in theirs:
                return theirs[name]
        raise self.misfit(f"{names[0]}, which is missing")

    def misfit(self, where: str) -> UserError:
        return UserError(f"the weights of {self.folder.name} do not fit its {CONFIG}: see {where}")
