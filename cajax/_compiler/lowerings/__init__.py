"""The code for each kind of node. See `Lowering` for what these functions take and give."""

from cajax._compiler.lowerings import control, indexing, products, reductions, shapes, sorting

LOWERINGS = {
    name: lowering
    for module in (control, indexing, products, reductions, shapes, sorting)
    for name, lowering in module.LOWERINGS.items()
}
