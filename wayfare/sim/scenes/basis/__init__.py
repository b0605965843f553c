"""A decoder of ETC1S `.basis` images, the textures of Habitat's Matterport3D and HM3D, from Binomial's specification.

A level decodes to blocks of 4×4 texels, uint32 [block_rows, block_columns, 2], in stored row order:

- Word 0 is the endpoint, `red | green << 5 | blue << 10 | intensity_table << 15`, with 5 bits for each channel.
- Word 1 has the selector of texel (x, y) at bit `2 * (4 * y + x)`. It indexes a row of `INTENSITY_TABLES`.
"""

from wayfare.sim.scenes.basis.blocks import INTENSITY_TABLES, expand_blocks
from wayfare.sim.scenes.basis.container import BasisHeader, is_basis, read_basis_header
from wayfare.sim.scenes.basis.etc1s import decode_basis

__all__ = ["INTENSITY_TABLES", "BasisHeader", "decode_basis", "expand_blocks", "is_basis", "read_basis_header"]
