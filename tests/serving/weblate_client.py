"""Run by a Python that has Weblate: translates standard input's lines with Weblate's own client, and prints JSON.

Arguments: the server's address, its key, and target languages, each of which gets a line. No database is used.
"""

import json
import sys
import tempfile
from unittest import mock

# Weblate draws fonts and reads screenshots with these, which need system libraries.
sys.modules.update({name: mock.MagicMock() for name in ("gi", "gi.repository", "cairo", "tesserocr")})

import django  # noqa: E402
from django.conf import settings  # noqa: E402
from weblate import settings_example  # noqa: E402

url, key, *targets = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    example = {name: value for name, value in vars(settings_example).items() if name.isupper()}
    local = {
        "DATA_DIR": folder,
        "DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        "CACHES": {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}},
        "INSTALLED_APPS": [app for app in example["INSTALLED_APPS"] if app != "django.contrib.postgres"],
        "LOGGING": {},
        "SECRET_KEY": "unused",
        "SITE_DOMAIN": "localhost",
    }
    settings.configure(**example | local)
    django.setup()

    from weblate.checks.tests.test_checks import MockUnit
    from weblate.machinery.libretranslate import LibreTranslateTranslation

    client = LibreTranslateTranslation({"url": url, "key": key})
    client.validate_settings()
    lines = sys.stdin.read().splitlines()
    for target in targets:
        assert client.is_supported("en", target)
        units = [MockUnit(code=target, source=line, flags="c-format") for line in lines]
        sent = [client.cleanup_text(unit.source, unit)[0] for unit in units]
        print(json.dumps({"sent": sent, "answers": [client.translate(unit)[0][0]["text"] for unit in units]}))
