"""One picture, saved in each way that people save pictures."""

import numpy as np
from PIL import Image

from highwaynet.inputs.encodings.image import ImageEncoding
from tests.support.samples import picture, saved

GREY = ImageEncoding(height=8, width=12, channels=1)
PICTURE = picture("tall")
PIXELS = np.asarray(PICTURE)


def rotated(format, **options):
    (exif := Image.Exif())[0x0112] = 6
    return saved(PICTURE.transpose(Image.Transpose.ROTATE_90), format, exif=exif, **options)


SAVED_PICTURES = {  # name: (the file, how far a pixel may move)
    "grey": (saved(PICTURE), 0),
    "colour": (saved(PICTURE.convert("RGB")), 0),
    "a palette": (saved(PICTURE.convert("RGB").quantize(256)), 0),
    "16 bits": (saved(Image.fromarray(PIXELS.astype(np.uint16) * 257)), 0),
    "white ink on nothing": (
        saved(Image.merge("LA", (Image.new("L", PICTURE.size, 255), PICTURE))),
        0,
    ),
    "a transparent palette entry": (
        saved(PICTURE.point(lambda v: v or 99).convert("P"), transparency=99),
        0,
    ),
    "EXIF in a PNG": (rotated("PNG"), 0),
    "EXIF in a WebP": (rotated("WEBP", lossless=True), 0),
    "EXIF in a JPEG": (rotated("JPEG", quality=100), 2),
    "BMP": (saved(PICTURE.convert("RGB"), "BMP"), 0),
    "an animated GIF": (saved(PICTURE, "GIF", save_all=True, append_images=[picture("flat")]), 0),
    "a compressed TIFF": (saved(PICTURE, "TIFF", compression="tiff_lzw"), 0),
    "a big-endian TIFF": (
        saved(Image.fromarray((PIXELS.astype(np.uint16) * 257).astype(">u2")), "TIFF"),
        0,
    ),
    "a TIFF whose 0 is white": (
        saved(Image.fromarray(~(PIXELS.astype(np.uint16) * 257)), "TIFF", tiffinfo={262: 0}),
        0,
    ),
    "EXIF in a TIFF": (rotated("TIFF"), 0),
    "EXIF in a compressed TIFF": (rotated("TIFF", compression="tiff_deflate"), 0),
    "CMYK": (saved(PICTURE.convert("CMYK"), "JPEG", quality=100), 2),
}
