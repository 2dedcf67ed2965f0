"""What a round launches on a GPU, read from the text of XLA's optimised program."""

import dataclasses
import math
import re

KERNELS = {"fusion", "copy", "custom-call", "sort"}
COLLECTIVES = (
    r" (all-reduce|all-gather|all-to-all|collective-permute|collective-broadcast|reduce-scatter|send)(-start)?\("
)


@dataclasses.dataclass
class Launches:
    """Totals for some code. A counted loop inside it adds its body's as many times as it runs.

    Attributes:
        bytes: the sizes of the kernels' operands and results. A kernel that reads only part of one moves less.
        asking: loops that copy a flag to the host at each step, and wait for it.
        branches: conditionals, which wait likewise but just once. Their dearer side is counted.
    """

    kernels: int = 0
    bytes: int = 0
    asking: int = 0
    branches: int = 0

    def add(self, other, times=1):
        self.kernels += times * other.kernels
        self.bytes += times * other.bytes
        self.asking += other.asking
        self.branches += times * other.branches


class Program:
    def __init__(self, text):
        self.collectives = len(re.findall(COLLECTIVES, text))
        blocks = re.findall(r"^(ENTRY )?(%[\w.\-]+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
        self._lines = {name: list(map(_parse, body.splitlines())) for _, name, body in blocks}
        self._entry = next(name for entry, name, _ in blocks if entry)

    def round(self, stride, strides):
        """A chunk is a loop over strides of rounds. If a round that tests precedes several, this is their mean."""
        for outer in self._loops(self._entry):
            for inner in self._loops(body := _callee(outer, "body")) if _trips(outer) is None else ():
                if _trips(inner) == stride:
                    return self._count(_callee(inner, "body"))
                if _trips(inner) is None and stride in map(_trips, self._loops(plain := _callee(inner, "body"))):
                    total, rounds = self._count(body), 1 + strides * stride
                    total.add(self._count(plain), strides - 1)
                    return Launches(
                        round(total.kernels / rounds), total.bytes / rounds, total.asking - 1, total.branches
                    )
        raise LookupError("the program has no loop over strides of rounds")

    def _loops(self, computation):
        return [rest for _, _, operation, rest in self._lines[computation] if operation == "while"]

    def _count(self, computation):
        total, sizes = Launches(), {name: _bytes(shape) for name, shape, _, _ in self._lines[computation]}
        for name, _, operation, rest in self._lines[computation]:
            if operation in KERNELS:
                operands = set(re.findall(r"%[\w.\-]+", rest.partition(")")[0]))
                total.add(Launches(1, sizes[name] + sum(map(sizes.get, operands))))
            elif operation == "while":
                total.add(self._count(_callee(rest, "body")), _trips(rest) or 1)
                total.asking += _trips(rest) is None
            elif operation == "conditional":
                names = re.findall(r"%[\w.\-]+", re.search(r"branch_computations=\{(.*?)\}", rest)[1])
                sides = sorted(map(self._count, names), key=lambda side: side.kernels)
                total.add(Launches(sides[-1].kernels, sides[-1].bytes, sum(side.asking for side in sides), 1))
            elif operation in ("call", "async-start"):
                total.add(self._count(_callee(rest, "to_apply|calls")))
        return total


def _parse(line):
    """An instruction's name, its shape, its operation, and the rest."""
    return re.match(r"\s*(?:ROOT )?(%[\w.\-]+) = (.*?) ([a-z][\w\-]*)\((.*)", line).groups()


def _callee(rest, role):
    return re.search(rf"(?:{role})=(%[\w.\-]+)", rest)[1]


def _trips(rest):
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
    return known and int(known[1])


def _bytes(shape):
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(int(bits or 8) // 8 * math.prod(map(int, filter(None, axes.split(",")))) for bits, axes in arrays)
