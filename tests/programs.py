"""Random JAX programs, for testing the compiler on compositions of primitives.

A program is a tree of steps. Each step chooses its operands by their names' hashes, so deleting one step leaves a
valid program in which most others choose as before. All values are small whole numbers, so no order of summation can
change a result, and two compilers must agree exactly.
"""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# On both sides of each limit: the axes that are selected along, the unrolled loops, and the short `top_k`.
LENGTHS = 1, 2, 2, 3, 3, 4, 5, 8, 9, 16, 17, 32, 33, 80, 81
LANES = 35  # more than any width, and no multiple of one
DEEPEST = 3


class Step(NamedTuple):
    kind: str
    seed: int
    blocks: tuple[tuple["Step", ...], ...]


class Program(NamedTuple):
    seed: int
    steps: tuple[Step, ...]

    @classmethod
    def random(cls, seed):
        return cls(seed, _block(random.Random(seed), 0, CONTROL))

    @property
    def x64(self):
        return self.seed % 2 == 0

    @property
    def shapes(self):
        rng = random.Random(f"shapes {self.seed}")
        n, k = rng.choice(LENGTHS), rng.choice(LENGTHS[:9])
        return [(), (n,), (k,), (n, k), (k, n), (2, k, 3)]

    def inputs(self):
        """Some arrays that all lanes share, and some with the lanes on their last axis."""
        rng, dtype = np.random.default_rng(self.seed), "float64" if self.x64 else "float32"
        scalar, row, column, table, _, cube = self.shapes
        shared = [rng.integers(-4, 5, shape).astype(dtype) for shape in (scalar, row, table)]
        return shared, [rng.integers(-4, 5, (*x, LANES)).astype(dtype) for x in (cube, column, table, scalar, row, row)]

    def function(self, shared, own):
        values = {-i: x for i, x in enumerate([*shared, *own], 1)}
        scope = Scope(self.shapes, values, self.seed).after(self.steps)
        # One result of most steps is wanted, and their others may be read only inside later branches, or not at all.
        wanted = [step for step in self.steps if step.blocks or step.seed % 3 == 0]
        return [*(scope.values[step.seed] for step in wanted), scope.pick()]

    def smaller(self):
        """Each program that has one step less."""
        return (self._replace(steps=steps) for steps in _without_one(self.steps))


def _block(rng, depth, control):
    def step():
        kind = rng.choice(list(control if depth < DEEPEST and rng.random() < 0.55 / (1 + 2 * depth) else PLAIN))
        inner = {"grad": DIFFERENTIABLE}.get(kind, control)
        blocks = tuple(_block(rng, depth + 1, inner) for _ in range(control.get(kind, 0)))
        return Step(kind, rng.getrandbits(30), blocks)

    return tuple(step() for _ in range(rng.randint(0, 3) if depth else rng.randint(3, 7)))


def _without_one(steps):
    for i, step in enumerate(steps):
        before, after = steps[:i], steps[i + 1 :]
        for replacement in dict.fromkeys([(), *step.blocks]):
            yield before + replacement + after
        for j, block in enumerate(step.blocks):
            for smaller in _without_one(block):
                yield (*before, step._replace(blocks=(*step.blocks[:j], smaller, *step.blocks[j + 1 :])), *after)


def small(x):
    """The remainder from -4 to 4."""
    return x - 8 * jnp.round(x / 8)


class Scope:
    """The values that a step can see, oldest first, and its own random choices. Its public methods are the steps."""

    def __init__(self, shapes, values, seed):
        self.shapes, self.values, self.rng = shapes, values, random.Random(seed)

    def after(self, steps, arguments=()):
        """The scope at the end of a block."""
        values = self.values | {self.rng.getrandbits(30): x for x in arguments}
        for step in steps:
            results = getattr(Scope(self.shapes, dict(values), step.seed), step.kind)(*step.blocks)
            values |= dict(enumerate(jax.tree.leaves(results), step.seed))
        return Scope(self.shapes, values, self.rng.getrandbits(30))

    def pick(self, shape=None, axes=0):
        """A value, more likely a recent one; with this shape, or else with at least so many axes."""
        salt, values = self.rng.getrandbits(30), list(self.values.items())
        fitting = [(name, x) for name, x in values if (x.ndim >= axes if shape is None else x.shape == shape)]
        fitting = fitting if fitting and (shape is None or self.rng.random() < 0.85) else values
        ages = dict(zip(dict(fitting), range(len(fitting), 0, -1), strict=True))
        _, x = min(fitting, key=lambda item: random.Random(salt + item[0]).expovariate(1) * ages[item[0]] ** 1.5)
        if shape is None or x.shape == shape:
            return x
        return jnp.resize(x, shape) if shape else small(x.sum())

    def index(self, shape=(), size=4):
        """Often out of range."""
        return self.pick(shape).astype(jnp.int32) * self.rng.choice([1, 1, max(size // 4, 1)])

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def one_of(self, *functions):
        return self.rng.choice(functions)()

    def arithmetic(self):
        x = self.pick()
        y = self.pick(self.rng.choice([x.shape, x.shape, ()]))
        return self.one_of(
            lambda: x + y,
            lambda: y - x,
            lambda: x + 1,
            lambda: -x,
            lambda: small(x) * small(y) + self.pick(x.shape),
            lambda: jnp.maximum(x, y),
            lambda: (x > 0) * y,
            lambda: jnp.where((x > y) ^ (self.pick(x.shape) > 0), x, self.pick(x.shape)),
            lambda: (x.astype(jnp.int32) // 3 ^ y.astype(jnp.int32)).astype(x.dtype),
        )

    def move(self):
        x = self.pick(axes=1)
        axis = self.axis(x)
        return self.one_of(
            lambda: x.T,
            lambda: jnp.flip(x, axis),
            lambda: x.reshape(x.shape[::-1]),
            lambda: jnp.roll(x, 1, axis),
            lambda: jnp.roll(x, self.index(), axis),
            lambda: x[-1],
            lambda: x[::2],
            lambda: jnp.pad(x, 1)[(slice(2, None),) * x.ndim],
            lambda: jnp.broadcast_to(self.pick(x.shape[1:]), x.shape),
            lambda: jnp.stack([x, self.pick(x.shape)])[self.index()],
        )

    def reduce(self):
        x = self.pick(axes=1)
        axis = self.axis(x)
        return self.one_of(
            lambda: small(x.sum(axis)),
            lambda: small((small(x) * small(self.pick(x.shape))).sum()),
            lambda: lax.stop_gradient(x).min(axis),  # a tie would share its gradient in thirds
            lambda: x.argmax(axis).astype(x.dtype),
            lambda: (x > 0).any(axis).astype(x.dtype),
            lambda: small(jnp.cumsum(x, axis)),
            lambda: lax.cummax(lax.stop_gradient(x), axis, reverse=True),
            lambda: small(small(x) @ small(self.pick(x.shape[-1:]))),
        )

    def look_up(self):
        x = self.pick(axes=1)
        return self.one_of(
            lambda: x[self.index(size=len(x))],
            lambda: x[..., self.index()],
            lambda: x[tuple(self.index(size=size) for size in x.shape)],
            lambda: x[self.index(self.rng.choice(self.shapes[1:3]), len(x))],
            lambda: x.at[self.index(x.shape[:1])].get(mode="fill", fill_value=2),
            lambda: lax.dynamic_slice_in_dim(x, self.index(), (len(x) + 1) // 2),
        )

    def update(self):
        x = self.pick(axes=1)
        return self.one_of(
            lambda: x.at[self.index(size=len(x))].set(self.pick(x.shape[1:])),
            lambda: x.at[self.index()].add(x[0]),
            lambda: x.at[0].set(x[-1]),
            lambda: x.at[tuple(self.index(size=size) for size in x.shape)].add(self.pick(())),
            lambda: small(x.at[self.index(x.shape[:1])].add(self.pick(x.shape))),
            lambda: lax.dynamic_update_slice_in_dim(x, self.pick(x.shape)[::2], self.index(), 0),
        )

    def sort(self):
        x = self.pick(axes=1)
        fixed = lax.stop_gradient(x)
        return self.one_of(
            lambda: jnp.sort(x, self.axis(x)),
            lambda: jnp.argsort(x, self.axis(x)).astype(x.dtype),
            lambda: lax.sort((x, self.pick(x.shape)), self.axis(x), num_keys=1),
            lambda: [y.astype(x.dtype) for y in lax.top_k(fixed.astype(jnp.int32), x.shape[-1])],
            lambda: lax.top_k(fixed, 1)[0],
        )

    def draw(self):
        key, like = jax.random.fold_in(jax.random.key(self.rng.getrandbits(8)), self.index()), self.pick()
        return self.one_of(
            lambda: jnp.floor(8 * jax.random.uniform(key, like.shape)),
            lambda: (jax.random.bits(jax.random.split(key)[self.index()], like.shape) % 5).astype(like.dtype),
        )

    def _like(self, steps, examples, arguments=()):
        """A block's results. Half of them end with a change that could be made in place."""
        scope = self.after(steps, arguments)
        return [scope.rng.choice([jnp.positive, jnp.negative])(scope.pick(x.shape)) for x in examples]

    def _some(self):
        return [self.pick(axes=self.rng.random() < 0.7) for _ in range(self.rng.randint(1, 3))]

    def _branches(self, blocks):
        examples = self._some()

        def branch(steps, seed):
            return lambda: Scope(self.shapes, self.values, seed)._like(steps, examples)

        return [branch(steps, self.rng.getrandbits(30)) for steps in blocks]

    def _body(self, steps):
        """JAX may trace it twice, so it starts its choices afresh."""
        seed = self.rng.getrandbits(30)
        return lambda examples, *arguments: Scope(self.shapes, self.values, seed)._like(steps, examples, arguments)

    def cond(self, *blocks):
        return lax.cond(self.pick(()) > 0, *self._branches(blocks))

    def switch(self, *blocks):
        return lax.switch(self.index(), self._branches(blocks))

    def fori(self, steps):
        body, count = self._body(steps), self.rng.randint(1, 3)
        return lax.fori_loop(0, count, lambda i, carry: body(carry, i.astype(float), *carry), self._some())

    def scan(self, steps):
        body, table, row = self._body(steps), self.pick(axes=1), self.pick(self.rng.choice(self.shapes[:4]))

        def step(carry, given):
            *carry, result = body([*carry, row], given, *carry)
            return [small(x) for x in carry], result

        carry, rows = lax.scan(step, self._some(), table[:17], reverse=self.rng.random() < 0.3)
        return carry, rows if rows.size < 400 else rows[-1]

    def loop(self, steps):
        body, most, start = self._body(steps), self.index() % 4, self._some()
        watched = self.rng.random() < 0.5

        def going(state):
            return (state[0] < most) & (small(state[1][0].sum()) < 3 if watched else True)

        return lax.while_loop(going, lambda state: (state[0] + 1, body(state[1], *state[1])), (0, start))[1]

    def vmap(self, steps):
        body, row = self._body(steps), self.pick(self.rng.choice(self.shapes[:4]))
        rows = jax.vmap(lambda given: body([row], given))(self.pick(axes=1)[:5])
        return rows[0] if rows[0].size < 400 else rows[0][0]

    def grad(self, steps):
        body, x = self._body(steps), self.pick()
        return jnp.round(small(jax.grad(lambda x: (small(x) * small(body([x], x)[0])).sum())(small(x))))


PLAIN = "arithmetic", "arithmetic", "arithmetic", "move", "reduce", "look_up", "update", "update", "sort", "draw"
DIFFERENTIABLE = {"cond": 2, "switch": 3, "fori": 1, "scan": 1, "vmap": 1}  # each with its number of blocks
CONTROL = DIFFERENTIABLE | {"loop": 1, "grad": 1}
