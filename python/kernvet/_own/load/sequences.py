"""The integer inputs that lay out a batch of sequences and its paged cache.

A definition gives such an input only a shape and a type, and random integers would be out of range.
So each is recognized by its constraints and its usual name, and they are drawn together.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from kernvet._own.load.program import Sizes, Tensors, Unfit
from kernvet._own.load.shapes import Axis, Shape, lengths_of
from kernvet._own.load.values import Values

_OFFSETS = re.compile(r"indptr|cu_seq")
_OF_QUERIES = re.compile(r"(^|_)(q|qo|query)(_|$)")
_OF_KEYS = re.compile(r"(^|_)(k|kv|key)(_|$)")
_PAGE_IDS = re.compile(r"(kv|page|block|cache|state\w*)_(indices|ids)$|(page|block)_tables?$")
_PICKED_TOKENS = re.compile(r"sparse_indices")
_POOL_AXIS = re.compile(r"page|block|pool|cache")
_LAST_PAGE = re.compile(r"last_page_len")
_TOKENS_IN_TABLE = re.compile(r"(seq|context|kv)_?len")
_BATCH_AXIS = re.compile(r"batch(_size)?|num_(seqs|sequences)")
# Sequences, queries and keys. A check seldom draws all three large, and in this order, by itself.
_LONG_BATCHES = ((2, 520, 520), (4, 260, 520), (70, 140, 280))


def _total_in(constraints: Sequence[str], name: str) -> Axis | None:
    """The axis in a constraint such as "tokens == cu_seqlens[-1].item()"."""
    for constraint in constraints:
        sides = constraint.replace(" ", "").replace(".item()", "").split("==")
        for end, total in (sides, sides[::-1]) if len(sides) == 2 else ():
            if end in (f"{name}[-1]", f"int({name}[-1])") and total.isidentifier():
                return Axis(total)
    return None


def _shuffled(name: str, count: int, values: Values) -> Tensor:
    return values.unit(name, [count]).argsort()


def _lengths(name: str, total: int, least: Tensor, values: Values) -> Tensor:
    """Splits `total` into one length for each sequence, of at least `least` if there is enough.
    Most batches are ragged. Some are even, and some have an empty sequence."""
    count, style = len(least), float(values.unit(name + " style", []))
    least = least if least.sum() <= total else torch.zeros_like(least)
    has_empty = style > 0.8 and count > 1
    if not has_empty and least.clamp(min=1).sum() <= total:
        least = least.clamp(min=1)
    rest = total - int(least.sum())
    if style < 0.15:
        cuts = torch.arange(1, count) * rest // count
    else:
        cuts = (values.unit(name, [count - 1]) * (rest + 1)).long().sort().values
    shares = torch.cat([torch.tensor([0]), cuts, torch.tensor([rest])]).diff()
    if has_empty:
        giver, taker = _shuffled(name + " empty", count, values)[:2]
        shares[taker] += shares[giver]
        shares[giver] = 0
    return least + shares


def _between(name: str, least: Tensor, most: int, values: Values) -> Tensor:
    """One integer for each of `least`. Either end comes up a fifth of the time."""
    fractions = ((values.unit(name, least.shape) - 0.2) / 0.6).clamp(0, 1)
    return least + (fractions * (most - least)).round().long()


def _picked(name: str, shape: list[int], tokens: int, values: Values) -> Tensor:
    """Each row holds some of the tokens, each at most once, and then padding of -1."""
    picked = torch.full(shape, -1)
    ones = torch.ones(shape[0], dtype=torch.int64)
    for row, count in enumerate(_between(name, ones, min(shape[1], tokens), values).tolist()):
        picked[row, :count] = _shuffled(f"{name} {row}", tokens, values)[:count]
    return picked


class Sequences:
    def __init__(
        self, shapes: Mapping[str, Shape], integers: Collection[str], constraints: Sequence[str]
    ) -> None:
        """`integers` names the inputs that may be of these kinds."""
        self.shapes = shapes
        vectors = [name for name in integers if len(shapes[name]) == 1]
        self.data = [name for name, shape in shapes.items() if shape and name not in vectors]
        # Each tensor of page numbers, and the cache whose first axis they index.
        self.caches = {
            name: cache
            for name in integers
            if _PAGE_IDS.search(name) and shapes[name] and (cache := self._cache_for(name))
        }
        # Each tensor of offsets, and the axis at whose length it ends. The queries' comes first.
        self.totals = {
            name: total
            for name in sorted(vectors, key=lambda name: not _OF_QUERIES.search(name))
            if (total := _total_in(constraints, name) or self._usual_total(name))
        }
        self.last_pages = [n for n in vectors if self.caches and _LAST_PAGE.search(n)]
        self.table = next((name for name in self.caches if len(shapes[name]) == 2), None)
        self.table_lengths = [
            n for n in vectors if self.table and _TOKENS_IN_TABLE.search(n) and n not in self.totals
        ]
        # Sparse attention lists each query's tokens, as page · page_size + place in the page.
        self.picks = {
            name: cache
            for name in integers
            if _PICKED_TOKENS.search(name)
            and len(shapes[name]) == 2
            and (cache := self._cache_for(name))
        }
        self.names = {
            *self.caches,
            *self.totals,
            *self.last_pages,
            *self.table_lengths,
            *self.picks,
        }

    def _cache_for(self, name: str) -> str | None:
        own = [axis.text for axis in self.shapes[name]]
        others = [each for each in self.data if self.shapes[each][0].text not in own]
        by_name = [each for each in others if "cache" in each]
        by_axis = [each for each in others if _POOL_AXIS.search(self.shapes[each][0].text)]
        return next(iter(by_name + by_axis), None)

    def _usual_total(self, name: str) -> Axis | None:
        """Without a constraint, offsets count the page numbers, the keys, or the first input."""
        if not _OFFSETS.search(name):
            return None
        counted = self.data
        if not _OF_QUERIES.search(name):
            keys = [each for each in counted if _OF_KEYS.search(name) and _OF_KEYS.search(each)]
            counted = [*(n for n in self.caches if len(self.shapes[n]) == 1), *keys, *counted]
        return self.shapes[counted[0]][0] if counted else None

    def offset_axes(self) -> list[str]:
        """The axes that are one longer than the batch."""
        return list(dict.fromkeys(self.shapes[name][0].text for name in self.totals))

    def ties(self, free: Collection[str]) -> dict[str, Axis]:
        """The lengths of offsets that follow from another of the `free` axes. Many definitions
        leave out the constraint that says so."""
        lengths = [axis for axis in self.offset_axes() if axis in free]
        batches = [self.shapes[name][0].text for name in self.last_pages]
        batches += filter(_BATCH_AXIS.fullmatch, free)
        if batch := next((axis for axis in batches if axis in free and axis not in lengths), None):
            return {axis: Axis(f"{batch}+1") for axis in lengths}
        return {axis: Axis(lengths[0]) for axis in lengths[1:]}

    def pool_axes(self) -> set[str]:
        return {self.shapes[cache][0].text for cache in self.caches.values()}

    def pool_size(self, axis: str, axes: Sizes) -> int:
        """Enough pages that none is used twice, and some that no sequence uses."""
        users = [name for name, cache in self.caches.items() if self.shapes[cache][0].text == axis]
        used = max(math.prod(lengths_of(self.shapes[name], axes)) for name in users)
        return used + used // 4 + 1

    def _page_size(self, cache: str, axes: Sizes) -> int:
        named = [axes[name] for name in ("page_size", "block_size") if name in axes]
        second = [
            axis.value(axes) for axis in self.shapes[cache][1:2] if axes.keys() >= set(axis.names)
        ]
        return (*named, *second, 1)[0]

    def _tokens_per_count(self, total: Axis, axes: Sizes) -> int:
        """The page size if `total` counts pages, or else 1."""
        for name, cache in self.caches.items():
            if name != self.table and self.shapes[name][0].text == total.text:
                return self._page_size(cache, axes)
        return 1

    def long_batches(self, sizes: Sequence[str], constants: Sizes) -> Iterator[Sizes]:
        """Values for `sizes` at which the sequences cross a kernel's tiles, or are many. The
        queries come first, so a batch that is too slow loses them before it loses keys."""
        for count, queries, keys in _LONG_BATCHES if self.totals else ():
            axes, totals = dict.fromkeys(sizes, count) | constants, {}
            for name, total in self.totals.items():
                unit = self._tokens_per_count(total, axes)
                tokens = queries if _OF_QUERIES.search(name) else keys
                totals[total.text] = tokens if unit == 1 else tokens // unit + count
            yield {name: totals.get(name, count) for name in (*totals, *sizes) if name in sizes}

    def _pages(self, name: str, count: int, axes: Sizes, values: Values) -> Tensor:
        pool = self.shapes[self.caches[name]][0].value(axes)
        if count > pool:
            raise Unfit(f"{name} needs {count} pages, and {self.caches[name]} has {pool}")
        return _shuffled(name, pool, values)[:count]

    def renumbered(self, name: str, stored: Tensor, axes: Sizes, values: Values) -> Tensor:
        """Moves stored page numbers into a smaller pool. Shared pages and padding of -1 stay so."""
        used, ranks = stored.clamp(min=0).unique(return_inverse=True)
        moved = self._pages(name, len(used), axes, values)[ranks].to(stored.dtype)
        return torch.where(stored < 0, stored, moved)

    def draw(self, axes: Sizes, values: Values) -> Tensors:
        """Draws them all, in int64. If the totals allow it, no sequence has fewer keys than
        queries, as causal attention needs."""
        shapes = {name: lengths_of(self.shapes[name], axes) for name in self.names}
        drawn = {
            name: self._pages(name, math.prod(shapes[name]), axes, values).view(shapes[name])
            for name in self.caches
        }
        page_size = self._page_size(next(iter(self.caches.values())), axes) if self.caches else 1
        queries = on_last_page = torch.zeros(0, dtype=torch.int64)
        for name, total in self.totals.items():
            if (count := shapes[name][0] - 1) < 1:
                raise Unfit(f"{name} describes no sequence")
            unit = self._tokens_per_count(total, axes)
            needed = queries if len(queries) == count else torch.zeros(count, dtype=torch.int64)
            lengths = _lengths(name, total.value(axes), -(-needed // unit), values)
            drawn[name] = torch.cat([torch.tensor([0]), lengths.cumsum(0)])
            if _OF_QUERIES.search(name):
                queries = lengths
            elif unit > 1:
                # A sequence has (pages - 1) · page_size + last tokens, so an empty one has 0.
                on_last_page = (needed - (lengths - 1) * page_size).clamp(1, page_size)
        for name in self.last_pages:
            least = torch.cat([on_last_page, torch.ones(shapes[name], dtype=torch.int64)])
            drawn[name] = _between(name, least[: shapes[name][0]], page_size, values)
        for name in self.table_lengths:
            most = shapes[str(self.table)][1] * page_size
            ones = torch.ones(shapes[name], dtype=torch.int64)
            least = queries.clamp(1, most) if queries.shape == ones.shape else ones
            drawn[name] = _between(name, least, most, values)
        for name, cache in self.picks.items():
            tokens = self.shapes[cache][0].value(axes) * self._page_size(cache, axes)
            drawn[name] = _picked(name, shapes[name], tokens, values)
        return drawn
