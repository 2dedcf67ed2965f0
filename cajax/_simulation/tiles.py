"""XLA's programs for a tile, which is as many replicates as one device advances in lockstep."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from cajax._base.types import Flag, Index
from cajax._simulation.accelerator import entrywise, unattended
from cajax._simulation.devices import Devices, everywhere, on_each, split
from cajax._simulation.paces import Pace
from cajax._simulation.programs import SPAN, Signature, remembered
from cajax._simulation.replicate import Carry, Progress, Replicate, RunStatus, Setting, Span
from cajax._simulation.waves import STRIDE, Stage

Needed = Int[Array, " lanes"]  # the most steps that a loop within a round took; see `unattended`
Loop = tuple[Index, Carry, Needed]  # the first is the pulls

CPU_WIDTHS = 16, 2**10  # least and most
ACCELERATOR_WIDTHS = 2**9, 2**18
LADDER = 8  # each tile is this many times as wide as the next. Each costs a compilation
PATIENCE, MOST_STRIDES = 128, 8  # a lane waits for a test for one step in so many of its pulls, or so many strides
FIRST_STEPS, MORE_STEPS = 6, 4  # the steps that loops take on an accelerator, and the factor when those are too few


@dataclasses.dataclass(frozen=True)
class Tiles:
    """The programs for one signature on some devices, which need not be present."""

    signature: Signature
    devices: Devices

    @property
    def on_accelerator(self) -> bool:
        return self.devices[0].platform != "cpu"

    def program(self, stage: Stage, width: int, loop_steps: int = FIRST_STEPS) -> jax.stages.Compiled:
        """From the shared numbers with a span, and `width` lanes for each device, to their progress and `Needed`."""
        return remembered(
            _compile, self, stage, width, loop_steps if self.on_accelerator and stage is Replicate.advance else None
        )

    def bytes(self, stage: Stage, width: int) -> int:
        """The memory that a program takes on each device, by XLA's own account."""
        use = self.program(stage, width).memory_analysis()
        assert use is not None
        return use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes

    def widths(self, replicates: int, room: int) -> list[int]:
        """Widest first: a tile for the bulk that fits in `room` bytes, and narrower ones for the long tail."""
        least, most = ACCELERATOR_WIDTHS if self.on_accelerator else CPU_WIDTHS
        wanted, lane_bytes = least, self.bytes(Replicate.advance, least) / least
        while wanted < most and 4 * replicates > LADDER * wanted * len(self.devices):
            wanted *= LADDER
        widest = min(wanted, _power_of_two_below(room / lane_bytes))
        # Memory is only roughly in proportion to the width, so the last word is that of the programs themselves.
        while widest > 1 and (most_bytes := max(self.bytes(stage, widest) for stage in self.signature.stages)) > room:
            widest = _power_of_two_below(widest * room / most_bytes)
        narrower = [least * LADDER**i for i in range(most.bit_length()) if 2 * least * LADDER**i < widest]
        return [widest, *reversed(narrower)]


def _power_of_two_below(limit: float) -> int:
    return 1 << max(int(limit), 1).bit_length() - 1


def _compile(tiles: Tiles, stage: Stage, width: int, loop_steps: int | None) -> jax.stages.Compiled:
    signature, devices = tiles.signature, tiles.devices

    def run(shared: tuple[Setting, Span], tile: Replicate) -> tuple[Progress, Needed]:
        if stage is Replicate.advance:
            return _advance(signature.setting(shared[0]), tile, shared[1], loop_steps)
        return jax.vmap(signature.function(stage), (None, -1), -1)(shared, tile), jnp.zeros_like(tile.progress.status)

    tile = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape, width * len(devices)), x.dtype), signature.lane)
    inputs, outputs = (everywhere(devices), split(devices, tile)), split(devices, (tile.progress, tile.left))

    def donating(shared: PyTree, progress: Progress, rest: Replicate) -> PyTree:
        return on_each(devices, run)(shared, dataclasses.replace(rest, progress=progress))

    with signature.settings.in_force():
        placed = inputs[0], *apart(inputs[1])
        jitted = jax.jit(donating, in_shardings=placed, out_shardings=outputs, donate_argnums=1)
        return jitted.lower((signature.numbers, SPAN), *apart(tile)).compile()


def apart(lanes: Replicate) -> tuple[Progress, Replicate]:
    """The progress, whose buffers a program may reuse, and the rest."""
    return lanes.progress, eqx.tree_at(lambda lane: lane.progress, lanes, None)


def _advance(shared: Setting, tile: Replicate, span: Span, loop_steps: int | None) -> tuple[Progress, Needed]:
    """As `advance` under `vmap`, but it asks whether to go on only after each stride of steps.

    The lanes share one count of pulls, unless the stop `tests_seldom`. In a tile as wide as an accelerator's some lane
    is always due for such a test, so there they wait for a step that makes it for all. Waiting changes no result.
    """
    waits = loop_steps is not None and shared.procedure.tests_seldom and type(shared.pace) is Pace
    axes = -1 if waits else None, -1, -1

    def steps(count: int, may_test: bool, loop: Loop) -> Loop:
        def of_lane(lane: Replicate, *loop: PyTree) -> Loop:
            step = functools.partial(_step, lane.sharing(shared), span, loop_steps, may_test)
            rounds = functools.partial(lax.scan, step, loop, length=count)
            return (rounds() if loop_steps is None else entrywise(rounds))[0]

        return jax.vmap(of_lane, (-1, *axes), axes)(tile, *loop)

    def unfinished(loop: Loop) -> Flag:
        pulls, (_, _, status), _ = loop
        return ((pulls < span.end) & (status == RunStatus.RUNNING)).any()

    def test_and_go_on(loop: Loop) -> Loop:
        strides = jnp.clip(span.start // (PATIENCE * STRIDE), 1, MOST_STRIDES)
        return lax.fori_loop(0, strides, lambda _, loop: steps(STRIDE, False, loop), steps(1, True, loop))

    zeros = jnp.zeros_like(tile.progress.status)
    carries = jax.vmap(lambda lane: lane.sharing(shared).resume(), -1, -1)(tile)
    start = span.start + (zeros if waits else 0), carries, zeros
    body = test_and_go_on if waits else functools.partial(steps, STRIDE, True)
    pulls, carries, needed = lax.while_loop(unfinished, body, start)
    return jax.vmap(lambda lane, carry: lane.sharing(shared).suspend(pulls.max(), carry), -1, -1)(tile, carries), needed


def _step(
    replicate: Replicate, span: Span, loop_steps: int | None, may_test: bool, loop: Loop, _: None
) -> tuple[Loop, None]:
    pulls, before, needed = loop
    due = pulls < span.end
    step = functools.partial(replicate.step, pulls, before, span, due, may_test)
    if loop_steps is None:
        later, after = step()
    else:
        (later, after), steps = unattended(step, loop_steps)
        needed = jnp.maximum(needed, jnp.where(due & (before[-1] == RunStatus.RUNNING), steps, 0))
    return (later, after, needed), None
