"""Gin files to frozen dataclasses. The only module that imports gin.

Gin parses; its global registry is not used. So a binding never leaks into a plain call of a class, and every mistake
can be reported with its file and line.
"""

import importlib
import importlib.util  # gin uses it without importing it
import logging
import tokenize
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin.config_parser as config_parser

from xendec_tf.core import ownership
from xendec_tf.core.errors import UserError, suggestion
from xendec_tf.objectives.base import Objective
from xendec_tf.storage import run_folder
from xendec_tf.training import origin
from xendec_tf.training.binding import Binder, Bound, Macro, Reference, classes
from xendec_tf.training.experiment import Experiment, gin_name, parameters

log = logging.getLogger(__name__)

# The folder that holds gin/: the package when installed from a wheel, else the checkout.
_HOME = next(folder for folder in Path(__file__).resolve().parents if (folder / "gin" / "demo.gin").is_file())
_OBJECTIVE = "Training.objective"


class _Delegate(config_parser.ParserDelegate):
    def __init__(self) -> None:
        self.used_macros: set[str] = set()

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name)

    def macro(self, macro_name: str) -> Macro:
        self.used_macros.add(macro_name)
        return Macro(macro_name)


def load(
    gin_files: Sequence[str], bindings: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> Experiment:
    """Later files win over earlier ones, `bindings` over files, and `overrides` that are not None over all."""
    reader = _Reader()
    recipe: dict[str, Bound] = {}
    for name in gin_files:
        reader.read_file(name, ())
        recipe = recipe or dict(reader.bound)
    for binding in bindings:
        reader.read_text(binding, f"--gin_param={' '.join(binding.split())}", ())
    reader.bound |= {name: Bound(x, "command line") for name, x in (overrides or {}).items() if x is not None}
    if gin_files:
        default = "runs/" + "-".join(Path(x).stem for x in gin_files)
        reader.bound.setdefault("Training.run_dir", Bound(default, "default"))
    binder = Binder(reader.bound, reader.delegate.used_macros, classes(reader.imported))
    carried, dropped = _carry_over(reader, binder, recipe.get(_OBJECTIVE))
    experiment = binder.build(Experiment)
    binder.check_the_rest()
    _refuse_namesakes(experiment)

    # A recipe holds constants for any objective, but what is added to it is meant to take effect.
    idle = reader.bound.keys() - experiment.bindings().keys() - carried
    for name in sorted(idle):
        if "." in name and reader.bound[name] is not recipe.get(name):
            log.warning("%s: %s has no effect with this objective and corpus", reader.bound[name].place, name)
    if lost := ", ".join(name for name in sorted(idle & dropped) if reader.bound[name] is recipe.get(name)):
        log.warning("%s: this objective has no use for the recipe's %s", reader.bound[_OBJECTIVE].place, lost)
    stated = {name for name, bound in reader.bound.items() if bound.place.startswith("--gin_param")}
    return origin.inherit_shape(experiment, stated)


def _carry_over(reader: "_Reader", binder: Binder, recipes: Bound | None) -> tuple[set[str], set[str]]:
    """Hands what was set for a replaced objective, such as F2.mono_weight, to the last one's parameter of that name.

    Returns the names that were carried over, and those of the recipe's own objective that are not at their defaults.
    """
    carried, changed = set[str](), set[str]()
    if len(reader.objectives) < 2:
        return carried, changed
    *replaced, last = reader.objectives
    final = binder.convert(_OBJECTIVE, last, Objective)
    own = {name for name, _, _ in parameters(final)}
    for bound in reversed(replaced):
        earlier = binder.convert(_OBJECTIVE, bound, Objective)
        for name, value, default in parameters(earlier):
            if value == default or name in own or name not in reader.bound:
                continue
            heir = name.replace(f"{gin_name(type(earlier))}.", f"{gin_name(type(final))}.", 1)
            if heir in own and heir not in reader.bound:
                reader.bound[heir] = reader.bound[name]
                carried.add(name)
            elif bound is recipes and heir not in own:
                changed.add(name)
    return carried, changed


def _refuse_namesakes(experiment: Experiment) -> None:
    """Two classes may share a name, unless that makes one line of a gin file mean two parameters in use."""
    values: dict[str, Any] = {}
    for name, value, _ in parameters(experiment):
        if values.setdefault(name, value) != value:
            raise UserError(f"{name} names a parameter of two classes; give yours another `gin_name`")


class _Reader:
    """Collects bindings and macros. A macro's name has no dot."""

    def __init__(self) -> None:
        self.bound: dict[str, Bound] = {}
        self.delegate = _Delegate()
        self.imported: list[types.ModuleType] = []
        self.objectives: list[Bound] = []  # each that was chosen, in order

    def read_file(self, name: str, includers: tuple[Path, ...], place: str = "") -> None:
        candidates = [Path(name), *(path.parent / name for path in includers[-1:]), _HOME / name]
        path = next((path.resolve() for path in candidates if path.is_file()), None)
        if path is None:
            known = [str(x.relative_to(_HOME)) for x in _HOME.glob("gin/**/*.gin")]
            known += map(str, Path(name).parent.glob("*.gin"))
            raise UserError(f"{place}no gin file {name}{suggestion(name, known)}")
        if path in includers:
            raise UserError(f"{place}{name} includes itself")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:  # UTF-16 without a BOM is valid UTF-8, full of NULs
            raise UserError(f"{place}{name} is not UTF-8 text (Latin-1 or UTF-16?); save it as UTF-8")
        self.read_text(text, name, (*includers, path))
        if path.name == run_folder.CONFIG and ownership.owns(path.parent, ownership.RUN):
            # It means the run that it lies in, also after that was moved or copied.
            self.bound["Training.run_dir"] = Bound(str(path.parent), name)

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
                    self.imported.append(importlib.import_module(statement.module))
                except ImportError as error:
                    raise UserError(f"{where}: {error}") from None
            elif isinstance(statement, config_parser.BindingStatement):
                name = ".".join(filter(None, (statement.selector, statement.arg_name)))
                name = f"{statement.scope}/{name}".lstrip("/")
                self.bound[name] = Bound(statement.value, where)
                if name == _OBJECTIVE:
                    self.objectives.append(self.bound[name])


def configurables() -> dict[str, type]:
    """Every class that gin files can name."""
    return {gin_name(cls): cls for cls in classes()}
