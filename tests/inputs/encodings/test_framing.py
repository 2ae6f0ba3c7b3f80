import numpy as np
import pytest

from highwaynet.inputs.encodings.image import ImageEncoding


def bars(left=12, length=20):
    """40 wide and 30 high, each with an upright bar that is 2 wide and starts at row 4."""
    images = np.zeros((20, 30, 40), np.float32)
    for image, x, n in zip(
        images, np.broadcast_to(left, 20), np.broadcast_to(length, 20), strict=True
    ):
        image[4 : 4 + n, x : x + 2] = 255
    return images


@pytest.mark.parametrize(
    "images",
    [
        bars(),
        255 - bars(),
        bars() / 127.5 - 1,
        np.stack([bars()] * 3, 1),
        np.stack([bars()] * 3, -1),
    ],
    ids=["on black", "on white", "from -1 to 1", "channels first", "channels last"],
)
def test_the_framing_is_the_figures_size_centre_and_stroke(images):
    framing = ImageEncoding.of_pixels(images).framing(images)
    assert (framing.size, *framing.centre) == pytest.approx((20 / 30, 13 / 40, 14 / 30))
    assert framing.stroke == pytest.approx(2, rel=0.1)
    assert framing.limits == pytest.approx((2 / 40, 20 / 30))


def test_figures_are_shaded_if_they_are_grey_or_differ_in_shade():
    some_grey = bars()
    some_grey[:10] /= 2
    each_reaching_white = some_grey.copy()
    each_reaching_white[:, 10, 12] = 255
    encoding = ImageEncoding.of_pixels(bars())
    assert not encoding.framing(bars()).shaded
    for images in (bars() / 2, some_grey, each_reaching_white):
        assert encoding.framing(images).shaded


def test_the_limits_hold_the_wider_figures_but_not_a_rare_one():
    images = bars()
    images[:5, 10, 10:16] = 255
    images[:5, 10, 16] = 102
    images[5, 10, 5:21] = 255
    assert ImageEncoding.of_pixels(images).framing(images).limits[0] == pytest.approx(6.4 / 40)


@pytest.mark.parametrize(
    "images",
    [
        bars(left=[12] * 16 + [30] * 4),
        bars(length=[20] * 16 + [12] * 4),
        np.random.default_rng(0).uniform(0, 255, (20, 30, 40)),
        np.zeros((20, 30, 40)),
    ],
    ids=["some elsewhere", "some smaller", "no plain background", "blank"],
)
def test_images_that_share_no_framing_have_none(images):
    assert ImageEncoding.of_pixels(images).framing(images) is None
