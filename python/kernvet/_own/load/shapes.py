"""Shapes whose axes are names, numbers, or arithmetic on them."""

import ast
import bisect
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from kernvet._own.load.program import Unfit

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_LARGEST = 2**40


class Axis:
    def __init__(self, text: str | int) -> None:
        self.text = str(text)
        try:
            self.tree = ast.parse(self.text.strip(), mode="eval").body
            named = [each for each in ast.walk(self.tree) if isinstance(each, ast.Name)]
            self.names = [each.id for each in sorted(named, key=lambda each: each.col_offset)]
            _check_syntax(self.tree)
        except SyntaxError as error:
            raise ValueError(
                f"{self.text!r} is no axis; write a name, a number, or arithmetic without spaces, "
                "such as 2*F, and put spaces between axes"
            ) from error

    def value(self, sizes: Mapping[str, Any]) -> int:
        if (length := _value(self.tree, sizes)) % 1:
            raise Unfit(f"the axis {self.text} is {float(length):g}, which is no whole number")
        return int(length)

    def solved_for(self, name: str, length: int, sizes: Mapping[str, Any]) -> int | None:
        """The value of the size `name` at which this axis has `length`, or None if that is not
        certain. For 2*F and a length of 6, F is 3."""

        def length_at(size: int) -> Any:
            return _value(self.tree, {**sizes, name: size})

        if isinstance(self.tree, ast.Name):
            return length
        if not all(type(each) in (ast.Add, ast.Sub, ast.Mult) for each in _operators(self.tree)):
            return None
        size = bisect.bisect_left(range(_LARGEST), length, key=length_at)
        return size if length_at(size) != length_at(size + 1) else None


def _operators(tree: ast.AST) -> list[ast.AST]:
    return [each.op for each in ast.walk(tree) if isinstance(each, ast.BinOp | ast.UnaryOp)]


def _operands(tree: Any) -> list[ast.AST]:
    return [tree.left, tree.right] if isinstance(tree, ast.BinOp) else [tree.operand]


def _check_syntax(tree: Any) -> None:
    if type(getattr(tree, "op", None)) in _OPERATORS:
        for each in _operands(tree):
            _check_syntax(each)
    elif not isinstance(tree, ast.Name) and type(getattr(tree, "value", None)) not in (int, float):
        raise SyntaxError


def _value(tree: Any, sizes: Mapping[str, Any]) -> Any:
    if hasattr(tree, "op"):
        return _OPERATORS[type(tree.op)](*(_value(each, sizes) for each in _operands(tree)))
    return Fraction(int(sizes[tree.id]) if isinstance(tree, ast.Name) else str(tree.value))


Shape = Sequence[Axis]


def lengths_of(shape: Shape, sizes: Mapping[str, Any]) -> list[int]:
    return [axis.value(sizes) for axis in shape]


def sizes_of(
    shapes: Mapping[str, Shape], tensors: Mapping[str, Any], known: Mapping[str, Any]
) -> dict[str, Any]:
    """Adds to `known` the sizes that follow from the tensors' shapes. Raises ValueError if the
    shapes contradict each other."""
    sizes = dict(known)

    def misfit(name: str) -> ValueError:
        shape = shapes[name]
        bound = [f"{n}={sizes[n]}" for axis in shape for n in axis.names if n in sizes]
        return ValueError(
            f"{name} has shape {list(tensors[name].shape)}, expected "
            f"[{', '.join(axis.text for axis in shape)}]"
            + (f" with {', '.join(dict.fromkeys(bound))}" if bound else "")
        )

    axes = []
    for name, shape in shapes.items():
        if tensors[name].ndim != len(shape):
            raise misfit(name)
        axes += [(name, *each) for each in zip(shape, tensors[name].shape, strict=True)]
    axes.sort(key=lambda each: (len(each[1].names), not isinstance(each[1].tree, ast.Name)))
    for name, axis, length in axes * 2:
        unknown = list(set(axis.names) - sizes.keys())
        if len(unknown) == 1 and (size := axis.solved_for(unknown[0], length, sizes)) is not None:
            sizes[unknown.pop()] = size
        if not unknown and axis.value(sizes) != length:
            raise misfit(name)
    return sizes
