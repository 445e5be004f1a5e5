"""Gin files to frozen dataclasses. The only module that imports gin.

Gin parses; its global registry is not used. So a binding never leaks into a plain call of a class, and every mistake
can be reported with its file and line.
"""

import contextlib
import dataclasses
import importlib
import importlib.util  # gin uses it without importing it
import inspect
import logging
import math
import pkgutil
import re
import tokenize
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gin.config_parser as config_parser

from xendec_tf.core.errors import UserError, suggestion
from xendec_tf.data.settings import Source
from xendec_tf.objectives.base import Objective
from xendec_tf.text.reader import raw_lines
from xendec_tf.training.experiment import Experiment

log = logging.getLogger(__name__)

# The folder that holds gin/: the package when installed from a wheel, else the checkout.
_HOME = next(folder for folder in Path(__file__).resolve().parents if (folder / "gin" / "demo.gin").is_file())


class _Reference(NamedTuple):
    name: str


class _Macro(NamedTuple):
    name: str


class _Bound(NamedTuple):
    value: Any
    place: str


class _Delegate(config_parser.ParserDelegate):
    def __init__(self) -> None:
        self.used_macros: set[str] = set()

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> _Reference:
        return _Reference(scoped_configurable_name)

    def macro(self, macro_name: str) -> _Macro:
        self.used_macros.add(macro_name)
        return _Macro(macro_name)


def load(
    gin_files: Sequence[str], bindings: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> Experiment:
    """Later files win over earlier ones, `bindings` over files, and `overrides` that are not None over all."""
    reader = _Reader()
    recipe: dict[str, _Bound] = {}
    for name in gin_files:
        reader.read_file(name, ())
        recipe = recipe or dict(reader.bound)
    for binding in bindings:
        reader.read_text(binding, f"--gin_param={' '.join(binding.split())}", ())
    reader.bound |= {name: _Bound(x, "command line") for name, x in (overrides or {}).items() if x is not None}
    reader.bound.setdefault("Training.run_dir", _Bound("runs/" + "-".join(Path(x).stem for x in gin_files), "default"))
    experiment = _Builder(reader).build(Experiment)
    # A recipe holds constants for any objective, but what is added to it is meant to take effect.
    for name in sorted(reader.bound.keys() - experiment.bindings().keys()):
        if "." in name and reader.bound[name] is not recipe.get(name):
            log.warning("%s: %s has no effect with this objective and corpus", reader.bound[name].place, name)
    return experiment


class _Reader:
    """Collects bindings and macros. A macro's name has no dot."""

    def __init__(self) -> None:
        self.bound: dict[str, _Bound] = {}
        self.delegate = _Delegate()

    def read_file(self, name: str, includers: tuple[Path, ...], place: str = "") -> None:
        candidates = [Path(name), *(path.parent / name for path in includers[-1:]), _HOME / name]
        path = next((path.resolve() for path in candidates if path.is_file()), None)
        if path is None:
            known = [str(x.relative_to(_HOME)) for x in _HOME.glob("gin/**/*.gin")]
            known += map(str, Path(name).parent.glob("*.gin"))
            raise UserError(f"{place}no gin file {name}{suggestion(name, known)}")
        if path in includers:
            raise UserError(f"{place}{name} includes itself")
        # gin would read a file with bare carriage returns as one long comment.
        text = re.sub(r"\r\n?", "\n", "".join(line or "" for line in raw_lines(path)))
        self.read_text(text, name, (*includers, path))

    def read_text(self, text: str, origin: str, files: tuple[Path, ...]) -> None:
        def place(line: int | None) -> str:
            return f"{origin}, line {line}" if files else origin

        try:
            statements = list(config_parser.ConfigParser(text, self.delegate))
        except SyntaxError as error:
            example = "'en'" if files else """--gin_param="Data.source_lang='en'\""""
            cause = f"text needs quotes, as in {example}" if "ast.Name" in error.msg else error.msg.splitlines()[0]
            raise UserError(f"{place(error.lineno)}: {cause}") from None
        except (tokenize.TokenError, TypeError, ValueError) as error:
            raise UserError(f"{origin}: cannot be parsed ({error.args[0]})") from None
        for statement in statements:
            where = place(statement.location.line_num)
            if isinstance(statement, config_parser.IncludeStatement):
                self.read_file(statement.filename, files, f"{where}: ")
            elif isinstance(statement, config_parser.ImportStatement):
                try:
                    importlib.import_module(statement.module)
                except ImportError as error:
                    raise UserError(f"{where}: {error}") from None
            elif isinstance(statement, config_parser.BindingStatement):
                name = ".".join(filter(None, (statement.selector, statement.arg_name)))
                self.bound[f"{statement.scope}/{name}".lstrip("/")] = _Bound(statement.value, where)


def configurables() -> dict[str, type]:
    """Every class that gin files can name."""
    for package in map(importlib.import_module, ("xendec_tf.objectives", "xendec_tf.data.sources")):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

    def reachable(cls: type) -> Iterator[type]:
        yield cls
        others: list[type] = [*cls.__subclasses__(), *_parameters(cls, nested=True).values()]
        for other in others:
            yield from reachable(other)

    roots = Experiment, Objective, Source
    return {cls.__name__: cls for root in roots for cls in reachable(root) if not inspect.isabstract(cls)}


def _parameters(cls: type, nested: bool = False) -> dict[str, Any]:
    """A class's gin parameters with their types, or else the sections nested in it, which have names of their own."""
    hints = typing.get_type_hints(cls)
    return {
        field.name: hints[field.name]
        for field in dataclasses.fields(cls)
        if nested == (dataclasses.is_dataclass(hints[field.name]) and hints[field.name] not in (Objective, Source))
    }


class _Builder:
    def __init__(self, reader: _Reader) -> None:
        self._bound, self._classes = reader.bound, configurables()
        known = [f"{name}.{parameter}" for name, cls in self._classes.items() for parameter in _parameters(cls)]
        known += reader.delegate.used_macros
        for name, (_, place) in self._bound.items():
            if name not in known:
                kind = "unknown parameter" if "." in name else "nothing uses the macro"
                raise UserError(f"{place}: {kind} {name}{suggestion(name, known)}")
        for name in {name.partition(".")[0] for name in self._bound if "." in name}:
            self.build(self._classes[name])  # a wrong value is refused even where this experiment would not use it

    def build(self, cls: type) -> Any:
        values = {name: self.build(section) for name, section in _parameters(cls, nested=True).items()}
        for parameter, hint in _parameters(cls).items():
            name = f"{cls.__name__}.{parameter}"
            if name in self._bound:
                value, place = self._bound[name]
                try:
                    values[parameter] = self._convert(value, hint, place)
                except TypeError:
                    wanted = hint.__name__ if type(hint) is type or hint in (Objective, Source) else str(hint)
                    raise UserError(f"{place}: {name} must be of type {wanted}, not {value!r}") from None
                except RecursionError:
                    raise UserError(f"{place}: the macro in {name} refers to itself") from None
        return cls(**values)

    def _convert(self, value: Any, hint: Any, place: str) -> Any:
        if isinstance(value, _Macro):
            if value.name not in self._bound:
                macros = [name for name in self._bound if "." not in name]
                raise UserError(f"{place}: the macro {value.name} has no value{suggestion(value.name, macros)}")
            return self._convert(self._bound[value.name].value, hint, place)
        options = typing.get_args(hint)
        if isinstance(hint, types.UnionType):
            for option in options:
                with contextlib.suppress(TypeError):
                    return self._convert(value, option, place)
        elif isinstance(value, _Reference):
            if hint in (Objective, Source):
                choices = {name: cls for name, cls in self._classes.items() if issubclass(cls, hint)}
                if value.name not in choices:
                    raise UserError(
                        f"{place}: no {hint.__name__.lower()} @{value.name}{suggestion(value.name, choices)}"
                    )
                return self.build(choices[value.name])
        elif typing.get_origin(hint) is tuple:
            if type(value) in (list, tuple) and (options[-1] is ... or len(value) == len(options)):
                return tuple(self._convert(item, options[0], place) for item in value)
        elif hint is float and type(value) in (int, float):
            if math.isfinite(value):
                return float(value)
        elif type(value) is hint:
            return value
        raise TypeError
