"""Makes models with `transformers`, and records what it answers. Runs in an environment with requirements.txt.

python oracle.py JOBS.json          a list of [function, keywords]
python oracle.py --record FOLDER    makes tests/reference/public again
"""

import io
import json
import random
import re
import shutil
import sys
import warnings
from pathlib import Path

import ctranslate2
import numpy as np
import sentencepiece
import torch
import transformers
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES


def answer(folder, output, sources, targets, prefix="", untrained=False, languages=None):
    """Greedy translations of all sources, and the pieces and logits of the first ones with their `targets`.

    M2M-100 and NLLB need the two `languages`, in their own codes.
    """
    direction = {"src_lang": languages[0], "tgt_lang": languages[1]} if languages else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **direction)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).eval()
    encoded = tokenizer([prefix + line for line in sources]).input_ids
    labels = [tokenizer(text_target=line).input_ids for line in targets]
    logits = [
        model(torch.tensor([x]), labels=torch.tensor([y])).logits[0] for x, y in zip(encoded, labels, strict=False)
    ]

    # Random weights would write anything. These are what xendec_tf's search rules out.
    forced = int(bool(languages))
    rules = {"suppress_tokens": [tokenizer.pad_token_id], "min_new_tokens": 1 + forced} if untrained else {}
    rules |= {"forced_bos_token_id": labels[0][0]} if forced else {}
    greedy = [""] * len(sources)
    order = sorted(range(len(sources)), key=lambda index: len(encoded[index]))
    for start in range(0, len(order), 16):
        lines = order[start : start + 16]
        # As Decoding's defaults have it, EOS included.
        caps = [2 * (len(encoded[index]) + forced) + 10 + forced for index in lines]
        batch = tokenizer.pad({"input_ids": [encoded[index] for index in lines]}, return_tensors="pt")
        found = model.generate(**batch, num_beams=1, max_length=max(caps) + 1, **rules)
        for index, ids, cap in zip(lines, found, caps, strict=True):
            text = tokenizer.decode(ids[1:cap], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            greedy[index] = " ".join(re.sub(r">>\w+<<|__[a-z]+__", "", text).split())  # only random weights write a tag
    text = {
        "sources": sources,
        "targets": targets,
        "rows": tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {}),
        "source_ids": encoded,
        "target_ids": labels,
        "greedy": greedy,
    }
    np.savez_compressed(output, logits=torch.cat(logits).numpy(), text=json.dumps(text))


def ctranslate2_answer(folder, output, sources, targets):
    """Beams and log-probabilities from CTranslate2's own conversion of a Marian model, which has no `<pad>`."""
    ctranslate2.converters.TransformersConverter(folder).convert(f"{folder}_ctranslate2", quantization="float32")
    model = ctranslate2.Translator(f"{folder}_ctranslate2", intra_threads=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    spelt = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(sources).input_ids]
    labels = [tokenizer.convert_ids_to_tokens(ids[:-1]) for ids in tokenizer(text_target=targets).input_ids]
    found = model.translate_batch(spelt, beam_size=4, num_hypotheses=4, length_penalty=0, return_scores=True)
    answers = {
        "beams": [[tokenizer.convert_tokens_to_string(pieces) for pieces in each.hypotheses] for each in found],
        "beam_scores": [each.scores for each in found],
        "scores": [sum(each.log_probs) for each in model.score_batch(spelt, labels)],
    }
    Path(output).write_text(json.dumps(answers))


def torch_files(folder):
    """Each kind of tensor that a pytorch_model.bin holds, in the forms from before and after PyTorch 1.6."""
    table = torch.arange(12.0).reshape(3, 4) / 4
    state = torch.nn.Module().state_dict()
    state |= {"float": table, "half": table.half(), "bfloat": table.bfloat16(), "double": table.double()}
    state |= {"parameter": torch.nn.Parameter(table), "view": table.T[1:], "count": torch.arange(3)}
    torch.save(state, Path(folder, "zip.bin"))
    torch.save(state, Path(folder, "legacy.bin"), _use_new_zipfile_serialization=False)


def learn_pieces(lines, size, **options):
    model = io.BytesIO()
    spaces = {"add_dummy_prefix": True, "escape_whitespaces": True, "remove_extra_whitespaces": True}
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=[("…", "..."), ("\u2581", " ")], **spaces
    )  # NFKC is large
    options |= {"vocab_size": size, "hard_vocab_limit": False, "character_coverage": 1.0, "normalizer": normalizer}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, minloglevel=2, **options
    )
    return model.getvalue()


def pieces_of(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return [(processor.id_to_piece(index), processor.get_score(index)) for index in range(len(processor))]


def marian_tokenizer(folder, sides, size, languages, tags=(), left_out=()):
    """As OPUS-MT's: the ids are not those of either SentencePiece model, and padding comes last."""
    folder.mkdir(parents=True)
    pieces = set()
    for name, lines in zip(("source", "target"), sides, strict=True):
        (folder / f"{name}.spm").write_bytes(model := learn_pieces(lines, size))
        pieces |= {piece for piece, _ in pieces_of(model)}
    table = [*sorted(pieces - set(left_out)), *tags, "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({piece: row for row, piece in enumerate(table)}))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    transformers.MarianTokenizer(*files, source_lang=languages[0], target_lang=languages[1]).save_pretrained(folder)
    special = {"pad_token_id": len(table) - 1, "decoder_start_token_id": len(table) - 1}
    return {"vocab_size": len(table), "eos_token_id": table.index("</s>"), "forced_eos_token_id": None, **special}


def marian_sizes(width, layers=2, heads=2):
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 2 * width}
    return {"d_model": width} | {f"{stack}_{name}": x for name, x in sizes.items() for stack in ("encoder", "decoder")}


def randomise(model):
    """So that every bias and norm counts, and the translation depends on the source."""
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if "embed_positions" not in name and weight.is_floating_point():
            spread = 1.5 * weight.shape[1] ** -0.5 if weight.ndim == 2 and len(weight) > 1 else 0.2
            spread /= 3 if name.endswith(".q.weight") else 1  # T5 does not scale its scores
            weight.copy_(spread * torch.randn_like(weight) + (1.0 if name.endswith("norm.weight") else 0.0))
    return model


def random_marian(settings, folder, pickled):
    """A real OPUS-MT model's settings and tokenisers, with few and random weights: in `folder`, and in `pickled`."""
    config = transformers.MarianConfig.from_pretrained(settings, **marian_sizes(32))
    model = randomise(transformers.MarianMTModel(config))
    if later := "tc-big" in settings:
        model = model.half()
    for place in (folder, pickled):
        shutil.copytree(settings, place, copy_function=shutil.copyfile)
        Path(place).chmod(0o755)
        config.save_pretrained(place)
    model.save_pretrained(folder)
    torch.save(model.state_dict(), Path(pickled) / "pytorch_model.bin", _use_new_zipfile_serialization=later)


def train_marian(folder, sources, targets, languages, updates):
    folder = Path(folder)
    special = marian_tokenizer(folder, (sources, targets), 400, languages)
    options = {"activation_function": "swish", "scale_embedding": True, "dropout": 0.0, "init_std": 0.08}
    model = transformers.MarianMTModel(transformers.MarianConfig(**special, **marian_sizes(64, heads=4), **options))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = list(zip(tokenizer(sources).input_ids, tokenizer(text_target=targets).input_ids, strict=True))
    for _ in training(model, pairs, updates):
        model.model.shared.weight[-1] = 0  # `<pad>`'s, from which Marian's decoder starts
    model.final_logits_bias[0, :-1] -= 10  # the same model in Marian, but `<pad>`'s logit of 0 is now among the best
    model.save_pretrained(folder)


def training(model, pairs, updates):
    """Yields after each update."""
    pad = model.config.pad_token_id
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(updates):
        optimizer.param_groups[0]["lr"] = 0.005 * min((step + 1) / 50, 1 - step / updates)
        sides = ([torch.tensor(x) for x in side] for side in zip(*random.sample(pairs, 32), strict=True))
        ids = torch.nn.utils.rnn.pad_sequence(next(sides), True, pad)
        labels = torch.nn.utils.rnn.pad_sequence(next(sides), True, -100)
        with torch.enable_grad():
            model(ids, attention_mask=ids != pad, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def m2m_model(folder, nllb, lines, size, **settings):
    """An untrained model, whose tokeniser is saved in `folder`. As in the real ones, the table has rows to spare."""
    folder.mkdir(parents=True)
    (spm := folder / "sentencepiece.bpe.model").write_bytes(model := learn_pieces(lines, size, model_type="bpe"))
    if nllb:
        tokenizer = transformers.NllbTokenizer.from_pretrained(folder, extra_special_tokens=FAIRSEQ_LANGUAGE_CODES)
        spm.unlink()  # as transformers 5 saves it
    else:  # whose rows are not in SentencePiece's order
        table = ["<s>", "<pad>", "</s>", "<unk>", *sorted(piece for piece, _ in pieces_of(model)[3:] if piece != "Q")]
        (folder / "vocab.json").write_text(json.dumps({piece: row for row, piece in enumerate(table)}))
        tokenizer = transformers.M2M100Tokenizer(str(folder / "vocab.json"), str(spm))
    tokenizer.save_pretrained(folder)
    rows = len(tokenizer) if nllb else len(table) + len(tokenizer.lang_code_to_id)
    no_dropout = dict.fromkeys(("dropout", "attention_dropout", "encoder_layerdrop", "decoder_layerdrop"), 0.0)
    config = transformers.M2M100Config(vocab_size=rows + 2, **no_dropout, **settings)
    return transformers.M2M100ForConditionalGeneration(config)


def train_m2m(folder, nllb, texts, directions, updates):
    """`texts` has the aligned lines of each language."""
    lines = [line for each in texts.values() for line in each]
    model = m2m_model(Path(folder), nllb, lines, 600, **marian_sizes(48, layers=1, heads=4), init_std=0.08)
    pairs = []
    for source, target in directions:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source, tgt_lang=target)
        encoded = tokenizer(texts[source], text_target=texts[target])
        pairs += zip(encoded.input_ids, encoded.labels, strict=True)
    list(training(model, pairs, updates))
    model.save_pretrained(folder)


ENGLISH = [
    "translate English to German: the cat sees a small dog.",
    "A dog reads the old book, and the children sing in the garden…",
    "We open the file (PC) on the PC at 120 or x120 words a minute!",
    "Quick foxes jump over seven lazy zebras by the river.",
]
GERMAN = [
    "Die Katze sieht einen kleinen Hund.",
    "Ein Hund liest das alte Buch, und die Kinder singen im Garten.",
    "Wir öffnen die Datei (PC) auf dem PC mit 120 oder x120 Wörtern pro Minute!",
    "Flinke Füchse springen über sieben faule Zebras am Fluss.",
]


def record(folder):
    """Five tiny models with random weights, and the answers of each."""
    folder = Path(folder)
    shutil.rmtree(folder, ignore_errors=True)
    sources = ["the cat sees a dog.", "We open the old book… Quick!", "a 猫猫 zebra", " ".join(ENGLISH[1:])]
    targets = ["Die Katze sieht einen Hund.", "Wir öffnen das Buch.", "ein Zebra", GERMAN[3]]

    tags = ">>deu<<", ">>por<<", ">>cmn_Hant<<"
    special = marian_tokenizer(folder / "marian", (ENGLISH, GERMAN), 70, ("en", "mul"), tags, left_out=["Q"])
    config = transformers.MarianConfig(**special, **marian_sizes(16), activation_function="swish", scale_embedding=True)
    randomise(transformers.MarianMTModel(config)).save_pretrained(folder / "marian")
    (folder / "marian/README.md").write_text("---\nlanguage:\n- en\n- de\n- pt\n- zh\nlicense: apache-2.0\n---\n")
    answer(folder / "marian", folder / "marian.npz", sources, targets, ">>deu<< ", untrained=True)

    prefix = "translate English to German: "
    pieces = learn_pieces(ENGLISH + GERMAN, 100, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    gated = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "d_kv": 6, "num_decoder_layers": 1}
    near = {"d_kv": 8, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
    for name, options in (("t5", near), ("t5_gated", gated)):
        (folder / name).mkdir()
        (folder / name / "spiece.model").write_bytes(pieces)
        tokenizer = transformers.T5Tokenizer.from_pretrained(folder / name, extra_ids=2)
        config = transformers.T5Config(
            vocab_size=len(tokenizer) + 3, d_model=16, d_ff=24, num_layers=2, num_heads=2, decoder_start_token_id=0,
            task_specific_params={"translation_en_to_de": {"prefix": prefix}}, **options,
        )  # fmt: skip
        model = transformers.T5ForConditionalGeneration(config)
        if options is gated:
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
            (folder / name / "spiece.model").unlink()  # as transformers 5 saves a tokenizer
        tokenizer.save_pretrained(folder / name)
        randomise(model).save_pretrained(folder / name)
        answer(folder / name, folder / f"{name}.npz", sources, targets, prefix, untrained=True)

    for name, languages in (("m2m", ("en", "de")), ("nllb", ("eng_Latn", "deu_Latn"))):
        model = m2m_model(folder / name, name == "nllb", ENGLISH + GERMAN, 150, **marian_sizes(16))
        randomise(model).save_pretrained(folder / name)
        answer(folder / name, folder / f"{name}.npz", sources, targets, untrained=True, languages=languages)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    recording = sys.argv[1] == "--record"
    for function, keywords in (
        [["record", {"folder": sys.argv[2]}]] if recording else json.loads(Path(sys.argv[1]).read_text())
    ):
        torch.manual_seed(1)
        random.seed(1)
        globals()[function](**keywords)
