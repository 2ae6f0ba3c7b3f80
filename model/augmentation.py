"""Small random changes to training images, which leave their class as it is."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ..inputs.encodings.image import ImageEncoding
from .network import as_planes

Augmentation = Literal["none", "shift", "flip", "warp"]

MAX_SHIFT = 1 / 14  # Of a side.
MAX_TURN = math.radians(12)
MAX_ZOOM = 0.1


def augmented(rows: Tensor, image: ImageEncoding, kind: Augmentation) -> Tensor:
    """Each kind shifts. `flip` also mirrors half of the images, and `warp` also turns and zooms them."""

    def uniform(most: float) -> Tensor:
        return (2 * torch.rand(len(rows)) - 1) * most

    planes, warp = as_planes(rows, image), kind == "warp"
    turn, zoom = uniform(MAX_TURN * warp), 1 + uniform(MAX_ZOOM * warp)
    mirror = uniform(1).sign() if kind == "flip" else 1
    cos, sin = zoom * turn.cos(), zoom * turn.sin()
    # The grid runs from -1 to 1, so a side is 2 long.
    maps = torch.stack([cos * mirror, -sin, uniform(2 * MAX_SHIFT), sin, cos, uniform(2 * MAX_SHIFT)], 1)
    grid = affine_grid(maps.reshape(-1, 2, 3).to(rows.device), list(planes.shape), align_corners=False)
    # A shift by whole pixels does not blur a texture.
    moved = grid_sample(planes, grid, "bilinear" if warp else "nearest", "border", align_corners=False)
    return (moved.permute(0, 2, 3, 1) if image.channels_last else moved).reshape(rows.shape)
