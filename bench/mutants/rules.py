import ast
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# A rule gives what may stand in the place of a node of a kernel.
Rule = Callable[[ast.AST, ast.FunctionDef], Iterator[ast.AST]]


@dataclass(frozen=True)
class Mutant:
    kernel: str
    rule: str
    line: int  # in the original
    before: str
    after: str
    source: str  # of the whole module


def _is_call(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in names


def _expression(text: str) -> ast.AST:
    return ast.parse(text, mode="eval").body


def dropped_mask(node: ast.AST, _: ast.FunctionDef) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call) and any(each.arg == "mask" for each in node.keywords):
        kept = [each for each in node.keywords if each.arg not in ("mask", "other")]
        yield ast.Call(node.func, node.args, kept)


def dropped_barrier(node: ast.AST, _: ast.FunctionDef) -> Iterator[ast.AST]:
    if isinstance(node, ast.Expr) and _is_call(node.value, "tl.debug_barrier"):
        yield ast.Pass()


def bound_off_by_one(node: ast.AST, _: ast.FunctionDef) -> Iterator[ast.AST]:
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt):
        left, bound = ast.unparse(node.left), ast.unparse(node.comparators[0])
        yield _expression(f"{left} <= {bound}")
        yield _expression(f"{left} < ({bound}) - 1")
    if isinstance(node, ast.Call) and _is_call(node, "range", "tl.range"):
        end = min(1, len(node.args) - 1)
        arguments = list(node.args)
        arguments[end] = ast.BinOp(arguments[end], ast.Sub(), ast.Constant(1))
        yield ast.Call(node.func, arguments, node.keywords)


_OPERATORS: dict[type, ast.operator] = {
    ast.Add: ast.Sub(),
    ast.Sub: ast.Add(),
    ast.Mult: ast.Add(),
    ast.Div: ast.Mult(),
    ast.BitAnd: ast.BitOr(),
}


def swapped_operator(node: ast.AST, _: ast.FunctionDef) -> Iterator[ast.AST]:
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in _OPERATORS:
        changed = copy.copy(node)
        changed.op = _OPERATORS[type(node.op)]
        yield changed


def swapped_index(node: ast.AST, _: ast.FunctionDef) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call) and _is_call(node, "tl.program_id", "tl.num_programs"):
        (axis,) = [*node.args, *(each.value for each in node.keywords)]
        yield _expression(f"{ast.unparse(node.func)}({int(ast.unparse(axis) == '0')})")


def swapped_stride(node: ast.AST, kernel: ast.FunctionDef) -> Iterator[ast.AST]:
    strides = [each.arg for each in kernel.args.args if "stride" in each.arg]
    if isinstance(node, ast.Name) and node.id in strides and len(strides) > 1:
        yield ast.Name(strides[strides.index(node.id) - 1])


_NARROWER = {"tl.float32": "tl.float16", "tl.int64": "tl.int32"}


def narrower_type(node: ast.AST, _: ast.FunctionDef) -> Iterator[ast.AST]:
    if isinstance(node, ast.Attribute) and ast.unparse(node) in _NARROWER:
        yield _expression(_NARROWER[ast.unparse(node)])


RULES: list[Rule] = [
    dropped_mask,
    dropped_barrier,
    bound_off_by_one,
    swapped_operator,
    swapped_index,
    swapped_stride,
    narrower_type,
]


def _replaced(source: str, node: ast.expr | ast.stmt, text: str) -> str:
    """Keeps every line's number, so that a finding's line is that of the original."""
    lines = source.encode().splitlines(keepends=True)
    last = node.end_lineno or node.lineno
    start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
    end = sum(map(len, lines[: last - 1])) + (node.end_col_offset or 0)
    breaks = "\n" * (last - node.lineno)
    text = f"({text}{breaks})" if isinstance(node, ast.expr) else text + breaks
    return (source.encode()[:start] + text.encode() + source.encode()[end:]).decode()


def mutants_of(source: str, name: str) -> Iterator[Mutant]:
    """Every mutant of one kernel in a module's source."""
    functions = (each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef))
    kernel = next(each for each in functions if each.name == name)
    for node in (each for statement in kernel.body for each in ast.walk(statement)):
        if not isinstance(node, ast.expr | ast.stmt):
            continue
        for rule in RULES:
            for after in map(ast.unparse, rule(node, kernel)):
                changed = _replaced(source, node, after)
                yield Mutant(name, rule.__name__, node.lineno, ast.unparse(node), after, changed)
