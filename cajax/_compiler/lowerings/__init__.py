"""The code for each kind of node. See `Lowering` for what these functions take and give."""

from cajax._compiler.lowerings import control, indexing, reductions, shapes, sorting

LOWERINGS = control.LOWERINGS | indexing.LOWERINGS | reductions.LOWERINGS | shapes.LOWERINGS | sorting.LOWERINGS
