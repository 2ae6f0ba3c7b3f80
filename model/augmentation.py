"""Data augmentation: small random changes to training images."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ..inputs.encodings.image import ImageEncoding
from .network import to_nchw

Augmentation = Literal["none", "shift", "flip", "warp"]

MAX_SHIFT = 1 / 14  # Of a side.
MAX_ROTATION = math.radians(12)
MAX_ZOOM = 0.1


def augment_images(rows: Tensor, image: ImageEncoding, kind: Augmentation) -> Tensor:
    """Returns randomly shifted images. `flip` also mirrors half of them, and `warp` also rotates and zooms them."""

    def uniform(limit: float) -> Tensor:
        return (2 * torch.rand(len(rows)) - 1) * limit

    images, warp = to_nchw(rows, image), kind == "warp"
    angle, zoom = uniform(MAX_ROTATION * warp), 1 + uniform(MAX_ZOOM * warp)
    mirror = uniform(1).sign() if kind == "flip" else 1
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    # The grid runs from -1 to 1, so a side is 2 long.
    matrices = torch.stack(
        [cos * mirror, -sin, uniform(2 * MAX_SHIFT), sin, cos, uniform(2 * MAX_SHIFT)], 1
    )
    grid = affine_grid(
        matrices.reshape(-1, 2, 3).to(rows.device), list(images.shape), align_corners=False
    )
    # A shift by whole pixels does not blur a texture.
    moved = grid_sample(
        images, grid, "bilinear" if warp else "nearest", "border", align_corners=False
    )
    return (moved.permute(0, 2, 3, 1) if image.channels_last else moved).reshape(rows.shape)
