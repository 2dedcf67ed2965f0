"""Array shapes, for one replicate."""

from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Index = Int[Array, ""]
Luck = UInt32[Array, ""]
Theta = Float[Array, " d"]
PerArm = Float[Array, " arms"]
Values = Float[Array, " items *objectives"]  # the means that a query is about
Sums = Float[Array, " arms *statistics"]
Counts = Int[Array, " arms"]
PerPitfall = Float[Array, " *pitfalls"]
Answer = Shaped[Array, " *answer"]
