"""WMT'14 through tensorflow-datasets, with News Crawl as monolingual text."""

import contextlib
import dataclasses
import logging
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from xendec_tf.core import errors, files, progress
from xendec_tf.core.errors import UserError
from xendec_tf.data.download import Download, fetch_all
from xendec_tf.data.settings import Files, Source

log = logging.getLogger(__name__)

_WORKING_FACTOR = 8  # an estimate: the unpacked archives, TFDS's shuffled records and the text, over the archives


@dataclasses.dataclass(frozen=True)
class NewsCrawl:
    english_years: tuple[int, ...] = tuple(range(2007, 2014))
    foreign_years: tuple[int, ...] = tuple(range(2007, 2014))
    url: str = "http://www.statmt.org/"
    checksums: tuple[tuple[str, str], ...] = ()  # (file name, SHA-256); gzip's own checksum guards the others

    def __post_init__(self) -> None:
        for name in ("english_years", "foreign_years"):
            errors.require(self, name, all(2007 <= x <= 2014 for x in getattr(self, name)), "years from 2007 to 2014")

    def downloads(self, language: str, download_dir: Path) -> list[Download]:
        found = []
        for year in self.english_years if language == "en" else self.foreign_years:
            folder, name = "wmt14/training-monolingual-news-crawl", f"news.{year}.{language}.shuffled.gz"
            if year == 2014:
                folder, name = "wmt15/training-monolingual-news-crawl-v2", f"news.{year}.{language}.shuffled.v2.gz"
            found.append(Download(f"{self.url}{folder}/{name}", download_dir / name, dict(self.checksums).get(name)))
        return found


@dataclasses.dataclass(frozen=True)
class Wmt14(Source):
    """English with German or French. Validates on newstest2013, and tests on newstest2014."""

    crawl: NewsCrawl = NewsCrawl()
    validate_on_2012_too: bool = False

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        if {source_lang, target_lang} not in ({"en", "de"}, {"en", "fr"}):
            raise UserError(f"Wmt14 pairs en with de or fr, not {source_lang} with {target_lang}")
        foreign = target_lang if source_lang == "en" else source_lang
        text = download_dir / f"wmt14_en{foreign}"
        mono, source_mono = (self.crawl.downloads(language, download_dir) for language in (target_lang, source_lang))
        archives = [] if text.is_dir() else _archives(foreign, download_dir)
        fetch_all(archives + mono + source_mono, _WORKING_FACTOR * sum(archive.size or 0 for archive in archives))
        if archives:
            _write_text(foreign, download_dir, text)
        dev = ["newstest2012"] * self.validate_on_2012_too + ["validation"]
        pairs = [tuple(str(text / name) for name in names) for names in (["train"], dev, ["test"])]
        crawls = [tuple(str(download.path) for download in side) for side in (mono, source_mono)]
        return Files(train=pairs[0], dev=pairs[1], test=pairs[2], mono=crawls[0], source_mono=crawls[1])


def _builders(foreign: str, data_dir: Path) -> tuple[Any, Any]:
    """`wmt14_translate`, which has the pair in this order only, and a builder for newstest2012, which it lacks."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.translate import wmt, wmt14

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # else a builder may ask Google Cloud Storage about itself
    extra = wmt.WmtConfig(
        name="newstest2012", version="1.0.0", language_pair=(foreign, "en"), subsets={"newstest2012": ["newstest2012"]}
    )
    return wmt14.Wmt14Translate(config=f"{foreign}-en", data_dir=data_dir), wmt.WmtTranslate(
        config=extra, data_dir=data_dir
    )


def _archives(foreign: str, download_dir: Path) -> list[Download]:
    """TFDS says what to get. Our downloader gets it, because that one resumes, and fails fast without a network."""
    from tensorflow_datasets.core.download import checksums
    from tensorflow_datasets.translate import wmt

    with tempfile.TemporaryDirectory() as unused:
        names = [name for builder in _builders(foreign, Path(unused)) for x in builder.subsets.values() for name in x]
    known = checksums.get_all_url_infos()
    urls = dict.fromkeys(url for name in names for url in wmt.DATASET_MAP[name].get_url(foreign))
    return [
        Download(url, download_dir / str(known[url].filename), known[url].checksum, int(known[url].size))
        for url in urls
    ]


def _write_text(foreign: str, download_dir: Path, text: Path) -> None:
    import tensorflow_datasets as tfds

    log.info("Unpacking WMT'14 with tensorflow-datasets")
    work = download_dir / f"tfds_en{foreign}"
    work.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as plain, files.staging(text) as folder, contextlib.redirect_stdout(sys.stderr):
        # TFDS reads its paths as patterns, so it gets one that has no [, * or % in it.
        (link := Path(plain) / "tfds").symlink_to(work.resolve())
        config = tfds.download.DownloadConfig(manual_dir=download_dir.resolve(), try_download_gcs=False)
        for builder in _builders(foreign, link):
            builder.download_and_prepare(download_config=config)
            for name, split in builder.as_dataset(shuffle_files=False).items():
                # TFDS shuffles even test sets, so both sides are written in one pass.
                with (folder / f"{name}.en").open("wb") as english, (folder / f"{name}.{foreign}").open("wb") as other:
                    for block in progress.bar(str(name), split.batch(10_000).as_numpy_iterator(), unit=" blocks"):
                        english.writelines(line + b"\n" for line in block["en"])
                        other.writelines(line + b"\n" for line in block[foreign])
    shutil.rmtree(work)
