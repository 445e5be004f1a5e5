"""Keeps the names under which a release had some of its modules."""

import importlib
import importlib.abc
import importlib.machinery
import sys
import types

_MOVED = {
    "xendec_tf.batch": "xendec_tf.core.batch",
    "xendec_tf.crossover": "xendec_tf.method.crossover",
    "xendec_tf.mixture": "xendec_tf.core.mixture",
    "xendec_tf.model": "xendec_tf.layers",
    "xendec_tf.model.settings": "xendec_tf.layers.architecture",
    "xendec_tf.noise": "xendec_tf.method.noise",
}


class MovedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(fullname, self) if fullname in _MOVED else None

    def exec_module(self, module: types.ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_MOVED[module.__name__])
