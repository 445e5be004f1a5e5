"""Puts the values that gin files bind into the dataclasses that they name, checking each against its type."""

import contextlib
import dataclasses
import importlib
import inspect
import math
import pkgutil
import types
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xendec_tf.core.errors import UserError, suggestion
from xendec_tf.training.experiment import CHOICES, Experiment, gin_name


class Reference(NamedTuple):
    name: str


class Macro(NamedTuple):
    name: str


class Bound(NamedTuple):
    value: Any
    place: str


def classes(imported: Collection[types.ModuleType] = ()) -> list[type]:
    """Every class that gin files can name. Of two with one name, the later is meant.

    So a class from a module that the files import comes before ours, and ours before any other in the process.
    """
    for package in map(importlib.import_module, ("xendec_tf.objectives", "xendec_tf.data.sources")):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

    def reachable(cls: type) -> Iterator[type]:
        yield cls
        others: list[type] = [*cls.__subclasses__(), *_fields(cls, nested=True).values()]
        for other in others:
            yield from reachable(other)

    def rank(cls: type) -> int:
        if cls.__module__.startswith("xendec_tf."):
            return 1
        return 2 if any(x is cls for module in imported for x in vars(module).values()) else 0

    found = dict.fromkeys(cls for root in (Experiment, *CHOICES) for cls in reachable(root))
    return sorted((cls for cls in found if not inspect.isabstract(cls)), key=rank)


def _fields(cls: type, nested: bool = False) -> dict[str, Any]:
    """A class's gin parameters with their types, or else the sections nested in it, which have names of their own."""
    try:
        hints = typing.get_type_hints(cls)
    except NameError:  # an annotation names something local, or imported only for type checkers
        hints = {x.name: Any if x.default is None else type(x.default) for x in dataclasses.fields(cls)}
    return {
        field.name: hints[field.name]
        for field in dataclasses.fields(cls)
        if field.init and nested == (dataclasses.is_dataclass(hints[field.name]) and hints[field.name] not in CHOICES)
    }


class Binder:
    def __init__(self, bound: Mapping[str, Bound], macros: Collection[str], known: list[type]) -> None:
        """Refuses a name that is no parameter of the `known` classes, nor one of the `macros` in use."""
        self._bound, self._classes, self._built = bound, known, set[str]()
        names = [*macros, *(f"{gin_name(cls)}.{parameter}" for cls in known for parameter in _fields(cls))]
        for name, (_, place) in bound.items():
            if name not in names:
                kind = "unknown parameter" if "." in name else "nothing uses the macro"
                raise UserError(f"{place}: {kind} {name}{suggestion(name, names)}")

    def check_the_rest(self) -> None:
        """A wrong value is refused even where this experiment would not use it."""
        idle = {name.partition(".")[0] for name in self._bound if "." in name} - self._built
        for cls in {gin_name(cls): cls for cls in self._classes if gin_name(cls) in idle}.values():
            self.build(cls)

    def build(self, cls: type, base: Any = None) -> Any:
        """`base` is the default of the field that it is for, which may differ from the class's own defaults."""
        self._built.add(gin_name(cls))
        values = {
            name: self.build(x, getattr(base or cls, name, None)) for name, x in _fields(cls, nested=True).items()
        }
        for parameter, hint in _fields(cls).items():
            name = f"{gin_name(cls)}.{parameter}"
            if name in self._bound:
                values[parameter] = self.convert(name, self._bound[name], hint)
            elif base is None and inspect.signature(cls).parameters[parameter].default is inspect.Parameter.empty:
                raise UserError(f"{name} has no default, so it needs a value")
        return cls(**values) if base is None else dataclasses.replace(base, **values)

    def convert(self, name: str, bound: Bound, hint: Any) -> Any:
        value, place = bound
        try:
            return self._convert(value, hint, place)
        except TypeError:
            wanted = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
            raise UserError(f"{place}: {name} must be of type {wanted}, not {value!r}") from None
        except RecursionError:
            raise UserError(f"{place}: the macro in {name} refers to itself") from None

    def _convert(self, value: Any, hint: Any, place: str) -> Any:
        if isinstance(value, Macro):
            if value.name not in self._bound:
                macros = [name for name in self._bound if "." not in name]
                raise UserError(f"{place}: the macro {value.name} has no value{suggestion(value.name, macros)}")
            return self._convert(self._bound[value.name].value, hint, place)
        kind, options = typing.get_origin(hint) or hint, typing.get_args(hint)
        if kind in (typing.Union, types.UnionType):
            # The value's own type first, so that 3 stays an int in `float | int`.
            for option in sorted(options, key=lambda option: option is not type(value)):
                with contextlib.suppress(TypeError):
                    return self._convert(value, option, place)
        elif isinstance(value, Reference):
            if hint in CHOICES:
                choices = {gin_name(cls): cls for cls in self._classes if issubclass(cls, hint)}
                if value.name not in choices:
                    raise UserError(
                        f"{place}: no {hint.__name__.lower()} @{value.name}{suggestion(value.name, choices)}"
                    )
                return self.build(choices[value.name])
        elif kind is typing.Literal:
            if any(type(value) is type(option) and value == option for option in options):
                return value
        elif kind in (tuple, list, Sequence) and type(value) in (list, tuple):
            if kind is not tuple or not options or options[-1] is ...:
                options = (options or (Any,))[:1] * len(value)
            if len(value) == len(options):
                items = [self._convert(item, option, place) for item, option in zip(value, options, strict=True)]
                return items if kind is list else tuple(items)
        elif kind is dict and type(value) is dict:
            key, item = options or (Any, Any)
            return {self._convert(x, key, place): self._convert(y, item, place) for x, y in value.items()}
        elif hint is float and type(value) in (int, float):
            if math.isfinite(value):
                return float(value)
        elif type(value) is hint or hint is Any:
            return value
        raise TypeError
