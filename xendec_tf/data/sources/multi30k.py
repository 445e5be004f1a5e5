"""Multi30k, by Elliott, Frank, Sima'an and Specia (2016); the French is by Elliott et al. (2017)."""

import dataclasses
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.data.download import Download, fetch_all
from xendec_tf.data.settings import Files, Source

_FILES = {
    "task1/raw/test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "task1/raw/test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "task1/raw/test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "task1/raw/train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "task1/raw/train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "task1/raw/train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "task1/raw/val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "task1/raw/val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "task1/raw/val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "task2/raw/train.1.de.gz": "0002241b52aba5160c08d644ea0d64a9bf46a2dfffcf619c9e3cdaa55b357004",
    "task2/raw/train.1.en.gz": "a0e057f07a9733199c0d755d77f6d583dc6f40a3180734b1130a216e2fdf3a3b",
    "task2/raw/train.2.de.gz": "ac7c29258b90aec0b64d677c5bfc831fc402e6296d0aa9cc7a3433ddbff85c37",
    "task2/raw/train.2.en.gz": "d79dd70a9eafb2d1fe40151621278c4ae69b3c148c5052a53d7c7a41bf3ba023",
    "task2/raw/train.3.de.gz": "ec5e6508813814aa31311b34e26e24f903dd7701f8d0668313259b7f975d7aa0",
    "task2/raw/train.3.en.gz": "86e16fdcc699bcb6bca0f87c3cf1051f7de5ee3674dd588cedc5200194282749",
    "task2/raw/train.4.de.gz": "bcee8ac6eb47d8a7dc8cff47d9a0fbd80b4363cfda22021bacd297f9604221a4",
    "task2/raw/train.4.en.gz": "3771b84e010ad6197806d2a1188cb07c12149e3e0d178dd5966dee5763733686",
    "task2/raw/train.5.de.gz": "dccb0ca6ff25e0b1f0d385f59fb809184e0db89622d88371725e3ec46d43bfc0",
    "task2/raw/train.5.en.gz": "73988689307fe836994eae59735dc840c15da9775455fa76e6ed22606a042a91",
}


@dataclasses.dataclass(frozen=True)
class Multi30k(Source):
    """29,000 pairs. English and German have 145,000 captions as monolingual text; French has its own side."""

    url: str = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/"

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        if not {source_lang, target_lang} <= {"en", "de", "fr"}:
            raise UserError(f"Multi30k has en, de and fr, not {source_lang} and {target_lang}")
        names = [name for name in _FILES if name.split(".")[-2] in (source_lang, target_lang)]
        fetch_all([Download(self.url + name, download_dir / name, _FILES[name]) for name in names])

        def mono(language: str) -> tuple[str, ...]:
            captions = [name for name in names if name.startswith("task2") and name.endswith(f".{language}.gz")]
            return tuple(str(download_dir / name) for name in captions or [f"task1/raw/train.{language}.gz"])

        train, dev, test = ((str(download_dir / "task1/raw" / x),) for x in ("train", "val", "test_2016_flickr"))
        return Files(train, dev, test, mono(target_lang), mono(source_lang))
