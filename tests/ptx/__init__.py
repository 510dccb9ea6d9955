"""Execute a compiled kernel's PTX on the CPU, and refuse what a GPU would get silently wrong.

`parse` reads the text. `execute` steps all threads together as NumPy arrays, through the
instructions of `arithmetic`, `transfers` and `warps`. `memory` checks each access for bounds,
alignment and races. It proves the PTX, and not what `ptxas` makes of it.
"""
