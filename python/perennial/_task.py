"""A call of a ready-made task.

A task such as `add` has an instance for each dtype, such as `add<f32>`. The extension lists each
instance's parameters by name, kind and element type. A kind is a Rust parameter type, such as `In`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _core
from ._call import Call, Scope
from ._checks import constant
from ._data import Param, Region
from ._shapes import Rule
from ._types import BY_RUST

_NUMBERS = ("Value", "Reference")
_GRIDS = ("In2", "Out2")
_ONLY_READ = ("In", "In2")


class Task(Call):
    """The task `name` with its arguments, whose shapes have to follow `rule`."""

    def __init__(self, name: str, rule: Rule, *arguments: Any) -> None:
        self._name = name
        self._rule = rule
        self._arguments = arguments

    def _what(self, parameter: str) -> str:
        return f"argument `{parameter}` of `{self._name}`"

    def _prepare(self, scope: Scope) -> Callable[[], _core.Call]:
        instances = scope.engine.core.signatures(self._name)
        if not instances:
            raise ValueError(f"the runtime has no `{self._name}`: it was made with `tasks=False`")

        # Arrays and Params have a dtype, so each rules out instances. A plain number suits any.
        given, shapes = list(self._arguments), {}
        for index, (name, kind, _) in enumerate(instances[0][1]):
            if kind not in _NUMBERS:
                given[index] = scope.region(given[index], self._what(name))
                shapes[name] = given[index].shape
            if isinstance(given[index], Param if kind in _NUMBERS else Region):
                instances = self._fitting(instances, index, given[index])

        name, parameters = instances[0]
        arguments = [self._argument(scope, *pair) for pair in zip(parameters, given, strict=True)]
        if not self._rule.holds(*shapes.values()):
            found = ", ".join(f"`{name}` is {shape}" for name, shape in shapes.items())
            raise ValueError(f"`{self._name}` needs {self._rule.words}: {found}")
        call = _core.Call(scope.engine.core, name, arguments)
        return lambda: call

    def _fitting(
        self, instances: list[_core.Signature], index: int, given: Param | Region
    ) -> list[_core.Signature]:
        """The instances whose parameter number `index` has the dtype of `given`."""
        wanted = [BY_RUST[parameters[index][2]] for _, parameters in instances]
        if given._type not in wanted:
            names = " or ".join(dict.fromkeys(one.name for one in wanted))
            what = self._what(instances[0][1][index][0])
            raise TypeError(f"{what} has to be {names}, and is {given.dtype}")
        return [one for one, dtype in zip(instances, wanted, strict=True) if dtype is given._type]

    def _argument(self, scope: Scope, parameter: tuple[str, str, str], given: Any) -> _core.Arg:
        name, kind, element = parameter
        what = self._what(name)
        if kind in _NUMBERS:
            if isinstance(given, Param):
                return given._core.arg()
            data = BY_RUST[element].encode(constant(given, what), what)
            return _core.Arg(BY_RUST[element].core, data)
        region: Region = given
        if kind not in _ONLY_READ:
            scope.uses.note_write(region, what)
        if kind in _GRIDS and not region._region.is_grid:
            if len(region.shape) != 2:
                raise ValueError(f"{what} needs two dimensions, and has the shape {region.shape}")
            region = region.grid(*region.shape)
        elif kind not in _GRIDS and region._region.is_grid:
            raise ValueError(f"{what} cannot be a grid: cut it with `chunks`")
        return region._region.arg(kind)
