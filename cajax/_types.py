"""Array shapes, for one replicate."""

from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Index = Int[Array, ""]
Luck = UInt32[Array, ""]
Theta = Float[Array, " d"]
PerArm = Float[Array, " arms"]
Counts = Int[Array, " arms"]
PerPitfall = Float[Array, " *pitfalls"]
Answer = Shaped[Array, " *answer"]
