"""Two rewritings of a round that suit it to an accelerator. Neither changes what it computes."""

from cajax._simulation.accelerator.entrywise import entrywise
from cajax._simulation.accelerator.unattended import unattended

__all__ = ["entrywise", "unattended"]
