"""The NVIDIA card to compile for, and LLVM's part of the work."""

import dataclasses
import re

import llvmlite.binding as llvm

from cajax._compiler.code import Target
from cajax._compiler.machine import parsed, simplify, target_machine
from cajax._compiler.nodes import UnsupportedError

TRIPLE = "nvptx64-nvidia-cuda"
# Each compute capability, with the oldest version of PTX that knows it, which is what asks least of the driver.
PTX_VERSIONS = {75: 63, 80: 70, 86: 71, 89: 78, 90: 78}
SHORT = 16  # an axis up to this long may be held in registers


@dataclasses.dataclass(frozen=True)
class Card:
    """`architecture` is a compute capability, such as 90 for 9.0."""

    architecture: int

    @classmethod
    def of(cls, capability: tuple[int, int]) -> "Card":
        """The newest that a card can run. Its driver compiles PTX that was written for any earlier one."""
        major, minor = capability
        if not (earlier := [known for known in PTX_VERSIONS if known <= 10 * major + minor]):
            raise UnsupportedError(f"a card of compute capability {major}.{minor}, which is under 7.5")
        return cls(max(earlier))

    @property
    def target(self) -> Target:
        return Target(
            width=1,
            mask_bits=1,
            short_axis=SHORT,
            short_loop=SHORT,
            unrolled_size=160,
            totals=SHORT,
            has_minimum=self.architecture >= 80,
            hosted=False,
        )

    def left_on_the_stack(self, text: str) -> set[str]:
        """The names of a module's stack slots that cannot be registers, since they are read at computed places."""
        machine = self._machine()
        simplify(module := parsed(text, machine), machine)
        return set(re.findall(r"(%\w+) = alloca", str(module)))

    def assemble(self, text: str, is_small: bool) -> str:
        """PTX, from a module of IR.

        LLVM's usual passes keep in registers all that a loop reads twice. Unless the kernel's arrays are few and
        small, that spills to the stack. So a larger one is only tidied.
        """
        machine, tuning = self._machine(), llvm.create_pipeline_tuning_options(2)
        tuning.slp_vectorization = tuning.loop_vectorization = tuning.loop_unrolling = False
        simplify(module := parsed(text, machine), machine)
        builder = llvm.create_pass_builder(machine, tuning)
        (builder.getModulePassManager() if is_small else _tidying()).run(module, builder)
        return machine.emit_assembly(module)

    def _machine(self) -> llvm.TargetMachine:
        return target_machine(TRIPLE, f"sm_{self.architecture}", f"+ptx{PTX_VERSIONS[self.architecture]}")


def _tidying() -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_instruction_combine_pass()
    passes.add_jump_threading_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_aggressive_dce_pass()
    return passes
