"""The body of one LLVM function, written as text, which is far quicker than building objects."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cajax._compiler.values import BOOL, INT64, Value, spell, where

Position: TypeAlias = int | Value  # along one axis; a shared value is an int64, and a varying one an int32
Index: TypeAlias = tuple[Position, ...]

SHORT_LOOP_SIZE = 1000  # the most instructions that a short loop may be written out to
_FREE = "getelementptr", "bitcast", "insertelement", "shufflevector", "add i64", "mul i64"  # folded into others
_NAMES = re.compile(r"%v\d+")
_WORDS = r"%v\d+|\b(?:loop|then|on|after)\d+"  # values and labels
_DEFINED = re.compile(rf"^(?:{_WORDS})", re.MULTILINE)


class Target(NamedTuple):
    """A CPU's core runs a vector of lanes. A GPU's thread runs one, so its values are scalars and it needs no masks.

    Attributes:
        width: the lanes in a vector.
        mask_bits: a varying flag has this many bits in each lane, all equal. Without mask registers, as in AVX2 and
            NEON, LLVM would pack and unpack one-bit flags at every use.
        short_axis: along one up to this long, selecting among all entries beats fetching each lane's own.
        short_loop: one of up to this many steps is written out in full, so that its arrays can stay in registers.
        unrolled_size: the instructions in the body of any other loop, past which more copies of it gain nothing.
        totals: how many sums of a matrix product fit in the registers at once.
        has_minimum: whether one instruction gives the lesser of two float32 numbers, and spreads a NaN.
        hosted: whether the code runs in this process. There it can call the C library and BLAS, be interrupted, and
            have subnormal numbers flushed to zero.
    """

    width: int
    mask_bits: int
    short_axis: int
    short_loop: int = 0
    unrolled_size: int = 80  # a CPU's cache of decoded instructions is small
    totals: int = 5
    has_minimum: bool = False
    hosted: bool = True


@dataclasses.dataclass
class _Scope:
    """The inside of a loop or a branch, while it is being written.

    Attributes:
        label: of the basic block that the next instruction joins.
        hoists: whether an instruction that reads nothing from this scope is put before it.
        size: the instructions so far, but for those that cost nothing.
        names: of the values that it defines.
        known: results that need not be computed again.
    """

    label: str
    hoists: bool = False
    size: int = 0
    lines: list[str] = dataclasses.field(default_factory=list)
    names: set[str] = dataclasses.field(default_factory=set)
    known: dict[Hashable, Value] = dataclasses.field(default_factory=dict)


class Code:
    """Instructions, and the loops and branches around them."""

    def __init__(self, target: Target) -> None:
        self.target, self.width, self.mask_bits = target, target.width, target.mask_bits
        self.unrolls = False  # whether the loops that come next run often enough to be worth more code
        self.declarations: dict[str, str] = {}
        self.prologue: list[str] = []
        self._scopes, self._numbers = [_Scope("entry")], itertools.count()

    def text(self, first: Sequence[str] = ()) -> str:
        return "\n".join(["entry:", *first, *self.prologue, *self._scopes[0].lines])

    def is_vector(self, varying: bool) -> bool:
        return varying and self.width > 1

    def type(self, dtype: np.dtype, varying: bool) -> str:
        bits = 8 * dtype.itemsize if dtype.kind != "b" else self.mask_bits if varying else 1
        name = f"i{bits}" if dtype.kind != "f" else "float" if bits == 32 else "double"
        return f"<{self.width} x {name}>" if self.is_vector(varying) else name

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def literal(self, number: Any, dtype: np.dtype) -> Value:
        with np.errstate(over="ignore"):
            number = np.asarray(number).astype(dtype)[()]
        return Value(self, spell(number), dtype, False, number)

    def index(self, position: Position) -> Value:
        return position if isinstance(position, Value) else self.literal(position, INT64)

    def declare(self, function: str, result: str, arguments: Sequence[str]) -> None:
        self.declarations[function] = f"declare {result} @{function}({', '.join(arguments)})"

    def do(self, instruction: str) -> None:
        self._scopes[-1].lines.append(instruction)
        self._scopes[-1].size += 1

    def fresh(self, instruction: str, dtype: np.dtype, varying: bool) -> Value:
        """The result of an instruction that may give another each time, such as a load."""
        return self._define(self._scopes[-1], instruction, dtype, varying)

    def pure(self, instruction: str, dtype: np.dtype, varying: bool) -> Value:
        """The result of an instruction that need not be repeated, neither in the text nor in a loop."""
        key = instruction, dtype
        if (known := self._known(key)) is not None:
            return known
        reads = _NAMES.findall(instruction)
        home = next(scope for scope in reversed(self._scopes) if not (scope.hoists and scope.names.isdisjoint(reads)))
        value = home.known[key] = self._define(home, instruction, dtype, varying)
        return value

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """`compute()`, unless its result under this key is still at hand."""
        if (known := self._known(key)) is None:
            known = self._scopes[-1].known[key] = compute()
        return known

    def gather_lanes(self, lanes: Sequence[Value]) -> Value:
        """The varying value that has these scalars in its lanes."""
        vector = Value(self, "poison", lanes[0].dtype, True)
        for i, lane in enumerate(lanes):
            vector = self.pure(f"insertelement {vector}, {lane}, i32 {i}", lane.dtype, True)
        return vector

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Instructions that run only if a shared flag is set."""
        inside, after = self.name("then"), self.name("after")
        with self._inside(_Scope(inside), f"br {condition}, label %{inside}, label %{after}", after):
            yield
            self.do(f"br label %{after}")

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        """A loop, and the function that leaves it unless a shared flag is set."""
        top, after = self.name("loop"), self.name("after")
        with self._inside(_Scope(top), f"br label %{top}", after):
            yield lambda going: self._jump_unless(going, after)
            self.do(f"br label %{top}")

    def heed_interrupt(self) -> None:
        """Leave for the label `exit`, if the byte at `%interrupt` is set."""
        if self.target.hosted:
            self._jump_unless(self.fresh("load volatile i8, ptr %interrupt", np.dtype("uint8"), False).eq(0), "exit")

    def loop(
        self, count: Position, start: Sequence[Value], step: Callable[[Value, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """`carry = step(i, carry)` for each i below a positive count. The carry varies where it starts so."""
        before, top, after = self._scopes[-1].label, self.name("loop"), self.name("after")
        first = [self.literal(0, INT64), *start]
        counter, *carry = current = [Value(self, self.name("%v"), x.dtype, x.varying) for x in first]
        body = _Scope(top, hoists=isinstance(count, int), names={value.name for value in current})
        with self._inside(body, f"br label %{top}", after):
            stepped = [new.spread(old.varying) for new, old in zip(step(counter, carry), carry, strict=True)]
            copies = self._copies(count, body.size) if isinstance(count, int) else 1
            whole = isinstance(count, int) and copies == count
            following = self._unroll(top, copies, current, [counter + 1, *stepped], first if whole else current)
            if whole:
                self.do(f"br label %{after}")
            else:
                self.do(f"br {following[0] < count}, label %{top}, label %{after}")
                body.lines[:0] = [
                    f"{now.name} = phi {now.type} [{old.name}, %{before}], [{new.name}, %{body.label}]"
                    for now, old, new in zip(current, first, following, strict=True)
                ]
        return following[1:]

    def fold(
        self, shape: Sequence[int], start: Sequence[Value], step: Callable[[Index, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """`carry = step(index, carry)` for each index of a shape in order."""
        if 0 in shape:
            return list(start)
        if not shape:
            return [new.spread(old.varying) for new, old in zip(step((), list(start)), start, strict=True)]

        def row(i: Position, carry: list[Value]) -> list[Value]:
            return self.fold(shape[1:], carry, lambda index, carry: step((i, *index), carry))

        return row(0, list(start)) if shape[0] == 1 else self.loop(shape[0], start, row)

    def each(self, shape: Sequence[int], visit: Callable[[Index], object]) -> None:
        """`visit(index)` for each index of a shape in order."""

        def step(index: Index, _: list[Value]) -> list[Value]:
            visit(index)
            return []

        self.fold(shape, [], step)

    def _known(self, key: Hashable) -> Value | None:
        return next((scope.known[key] for scope in self._scopes if key in scope.known), None)

    def _define(self, scope: _Scope, instruction: str, dtype: np.dtype, varying: bool) -> Value:
        name = self.name("%v")
        scope.lines.append(f"{name} = {instruction}")
        scope.names.add(name)
        scope.size += not instruction.startswith(_FREE)
        return Value(self, name, dtype, varying)

    @contextlib.contextmanager
    def _inside(self, scope: _Scope, entrance: str, after: str) -> Iterator[None]:
        """Its text joins the outer scope's only at the end, so that instructions can still be put before it."""
        outer, first = self._scopes[-1], scope.label
        self._scopes.append(scope)
        yield
        self._scopes.pop()
        outer.lines += [entrance, f"{first}:", *scope.lines, f"{after}:"]
        outer.label, outer.size = after, outer.size + scope.size
        outer.names |= scope.names

    def _jump_unless(self, condition: Value, label: str) -> None:
        onward = self._scopes[-1].label = self.name("on")
        self.do(f"br {condition}, label %{onward}, label %{label}")
        self.do(f"{onward}:")

    def _copies(self, count: int, size: int) -> int:
        """How many copies to make of a loop's body. Their number divides the count."""
        if count <= self.target.short_loop and count * size <= SHORT_LOOP_SIZE:
            return count
        most = max(self.target.unrolled_size // max(size, 1), 1) if self.unrolls else 1
        return count if count <= most else max(n for n in (1, 2, 3, 4, 5) if n <= most and count % n == 0)

    def _unroll(self, top: str, copies: int, read: list[Value], made: list[Value], given: list[Value]) -> list[Value]:
        """Repeat a loop's body, which begins at `top`. Each copy is to `read` what the one before it has `made`.

        LLVM could do it, but would take time in the square of the number of loops.
        """
        if copies == 1 and given is read:
            return made
        body = self._scopes[-1]
        text, last, label = "\n".join(body.lines), body.label, top
        defined, body.lines, body.size, body.known = _DEFINED.findall(text), [], body.size * copies, {}
        pieces = re.split(f"({_WORDS})", text)
        for _ in range(copies):
            names = {old: self.name(old.rstrip("0123456789")) for old in defined} | {top: label}
            names |= {old.name: new.name for old, new in zip(read, given, strict=True)}
            body.lines.append("".join(names.get(piece, piece) for piece in pieces))
            body.names.update(names[old] for old in defined)
            given, label = [Value(self, names.get(x.name, x.name), x.dtype, x.varying) for x in made], names[last]
        body.label = label
        return given


def plus(a: Position, b: Position) -> Position:
    if isinstance(a, int):
        a, b = b, a
    if isinstance(b, int):
        return a + b if b else a
    assert isinstance(a, Value)
    return a + b.astype(a.dtype) if a.varying else a.astype(b.dtype) + b


def times(position: Position, factor: int) -> Position:
    return position if factor == 1 else position * factor


def ravel(index: Sequence[Position], shape: Sequence[int]) -> Position:
    flat: Position = 0
    for position, size in zip(index, shape, strict=True):
        flat = plus(times(flat, size), position)
    return flat


def unravel(flat: Position, shape: Sequence[int]) -> Index:
    index: list[Position] = []
    for size in shape[:0:-1]:
        flat, position = divmod(flat, size) if isinstance(flat, int) else (flat / size, flat % size)
        index.insert(0, position)
    return (flat, *index) if shape else ()


def clamped(start: Value, last: int) -> tuple[Position, Value]:
    """An integer of any type as a position from 0 to `last`, and whether it lay there already."""
    last = min(last, np.iinfo(start.dtype).max)
    if start.literal is not None:
        return min(max(int(start.literal), 0), last), start.code.literal(0 <= start.literal <= last, BOOL)
    raised = where(start > 0, start, 0)
    position = where(raised < last, raised, last)
    return position.astype("int32" if start.varying else "int64") if last else 0, position.eq(start)
