"""Data augmentation: small random changes to training images."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ..inputs.encodings.image import ImageEncoding
from .network import to_nchw
from .options import Augmentation

MAX_SHIFT = 1 / 14  # Of a side.
MAX_ROTATION = math.radians(12)
MAX_ZOOM = 0.1


def augment_images(rows: Tensor, image: ImageEncoding, kind: Augmentation) -> Tensor:
    """Returns randomly shifted images.

    `flip` also mirrors half of them, and `warp` also rotates and zooms them.
    """

    def uniform(limit: float) -> Tensor:
        return (2 * torch.rand(len(rows)) - 1) * limit

    is_warp = kind == "warp"
    angle = uniform(MAX_ROTATION if is_warp else 0)
    zoom = 1 + uniform(MAX_ZOOM if is_warp else 0)
    mirror = uniform(1).sign() if kind == "flip" else 1
    # The grid runs from -1 to 1, so a side is 2 long.
    across = uniform(2 * MAX_SHIFT)
    down = uniform(2 * MAX_SHIFT)
    cos = zoom * angle.cos()
    sin = zoom * angle.sin()
    matrices = torch.stack([cos * mirror, -sin, across, sin, cos, down], 1).reshape(-1, 2, 3)

    images = to_nchw(rows, image)
    grid = affine_grid(matrices.to(rows.device), list(images.shape), align_corners=False)
    # A shift by whole pixels does not blur a texture.
    sampling = "bilinear" if is_warp else "nearest"
    moved = grid_sample(images, grid, sampling, "border", align_corners=False)
    if image.channels_last:
        moved = moved.permute(0, 2, 3, 1)
    return moved.reshape(rows.shape)
