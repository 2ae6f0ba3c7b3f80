"""An image gives the same row however it was saved."""

import numpy as np
import pytest
from PIL import Image

from highwaynet.core.locations import INSTANCES
from highwaynet.inputs.encodings.image import ImageEncoding
from tests.support.pictures import GREY, PIXELS, SAVED_PICTURES
from tests.support.samples import saved


def encoded(encoding, content):
    return encoding.encode_instances([content], INSTANCES).rows[0]


@pytest.mark.parametrize("way", SAVED_PICTURES)
def test_each_way_of_saving_gives_the_same_pixels(way):
    content, tolerance = SAVED_PICTURES[way]
    np.testing.assert_allclose(encoded(GREY, content), PIXELS, atol=tolerance)


def test_size_channels_range_and_background_are_the_models():
    image = Image.new("RGBA", (300, 100))
    image.paste((255, 0, 51, 255), (0, 0, 150, 100))
    first = ImageEncoding(height=4, width=6, channels=3, white=1, background="white")
    row = encoded(first, saved(image))
    np.testing.assert_allclose(row[:, 0, [0, -1]].T, [[1, 0, 0.2], [1, 1, 1]], atol=1e-6)
    last = first.model_copy(update={"channels_last": True})
    np.testing.assert_array_equal(encoded(last, saved(image)), row.transpose(1, 2, 0))
    assert row.shape == first.shape == (3, 4, 6)
