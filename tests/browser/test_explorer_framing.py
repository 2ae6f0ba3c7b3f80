"""How the explorer frames uploads and drawings, in headless Chromium."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import expect
from scipy import ndimage
from sklearn.datasets import load_sample_image

from highwaynet.export import export
from highwaynet.model import train
from tests.browser.conftest import answer, draw, expect_answer_for, explore, pixels_of
from tests.support import samples
from tests.support.processes import running, serving

pytestmark = pytest.mark.slow

SEVEN = [(0, 0), (0.7, 0), (0.25, 1)]
TWO = [(0.05, 0.22), (0.3, 0.02), (0.7, 0.02), (0.88, 0.28), (0.55, 0.62), (0, 1), (1, 1)]
ELL = [(0, 0), (0, 1), (0.7, 1)]
SHAPES = {"7": SEVEN, "2": TWO, "L": ELL}
ORIENTATION = 274
RING = [(0.4 * np.cos(angle), 0.5 * np.sin(angle)) for angle in np.linspace(0, 6.5, 60)]
GREYS = {"dark": "#555555", "middle": "#a0a0a0", "light": "#f0f0f0"}
TINTS = {"red": "#dc1e1e", "pink": "#fa96aa", "brown": "#784614"}
UNSURE = "not clear which is the figure"
INVERTED = "Send it inverted"
UNFRAMED = "Send it unframed"


def ink(points, size, height, stroke, centre=(0.5, 0.5)):
    """Returns a figure of that height in pixels, as an array from 0 for paper to 1 for ink."""
    placed = (np.array(points) - 0.5) * height + np.multiply(centre, size)
    image = Image.new("L", size)
    ImageDraw.Draw(image).line(list(map(tuple, placed)), 255, stroke, joint="curve")
    return np.asarray(image, np.float32) / 255


def like_mnist(points):
    """28 pixels a side, with a figure that is 20 high and has its centre of mass in the middle."""
    large = ink(points, (224, 224), height=142, stroke=18)
    centred = ndimage.shift(large, 112 - np.array(ndimage.center_of_mass(large)), order=0)
    return (255 * centred.reshape(28, 8, 28, 8).mean((1, 3))).round()


def on_paper(figure, paper=255, pen=0):
    return Image.fromarray(np.clip(paper + (pen - paper) * figure, 0, 255).astype(np.uint8))


def disc(side, colour, background):
    """It covers over half of the picture."""
    image = Image.new("RGB", (280, 280), background)
    ImageDraw.Draw(image).ellipse((20, 20, 259, 259), colour)
    return image.resize((side, side), Image.Resampling.BOX)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """A server of models of three shapes: on black, on white, and in two colours on black.

    Two more tell a disc's grey on black, and its colour on white.
    """
    folder = tmp_path_factory.mktemp("shapes")
    random = np.random.default_rng(0)
    labels = np.array([*SHAPES] * 100)
    wobbly = [SHAPES[label] + random.normal(0, 0.04, (len(SHAPES[label]), 2)) for label in labels]
    grey = np.array(list(map(like_mnist, wobbly)), np.float32)
    colours = random.choice(["red", "green"], len(grey))
    coloured = grey[..., None] * np.eye(3, dtype=np.float32)[(colours == "green") * 1, None, None]
    greys = random.choice([*GREYS], len(grey))
    tints = random.choice([*TINTS], len(grey))
    grey_discs = [disc(28, GREYS[name], "black").convert("L") for name in greys]
    tinted_discs = [disc(28, TINTS[name], "white") for name in tints]
    for name, x, y in (
        ("black", grey, labels),
        ("white", 255 - grey, labels),
        ("colour", coloured, colours),
        ("greys", np.array(grey_discs), greys),
        ("tints", np.array(tinted_discs), tints),
    ):
        np.savez(folder / f"{name}.npz", x=x, y=y)
        checkpoint = folder / f"{name}.safetensors"
        train(folder / f"{name}.npz", out=checkpoint, depth=2, width=16, epochs=20)
        export(checkpoint, out=folder / "models" / name)
    with serving(folder / "models") as server:
        yield server


def upload(page, content, question=None, choice=None):
    """With a question, nothing may be sent or answered until the choice is made."""
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#answer")).to_be_hidden()
    file = {"name": "upload", "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)
    if question:
        expect(page.locator("#question")).to_contain_text(question)
        expect(page.locator("#sent")).to_be_hidden()
        expect(page.locator("#answer")).to_be_hidden()
        page.get_by_role("button", name=choice).click()
    expect(page.locator("#question")).to_be_hidden()
    expect(page.locator("#answer")).to_be_visible()


def with_a_margin(points):
    return samples.saved(on_paper(ink(points, (640, 480), height=220, stroke=28)))


def faint_and_off_centre(points):
    figure = ink(points, (640, 480), height=130, stroke=12, centre=(0.25, 0.7))
    noise = np.random.default_rng(0).normal(0, 5, figure.shape)
    return samples.saved(on_paper(figure, 170 + noise, 110), "JPEG", quality=40)


def in_shadow_with_specks(points):
    figure = ink(points, (480, 640), height=220, stroke=10)
    figure[30:35, 40:45] = 1
    figure[600:604, 420:424] = 1
    light = np.interp(np.arange(480), [200, 260], [1, 0.6])
    return samples.saved(on_paper(figure, 230 * light, 60 * light), "JPEG")


def on_a_dark_table(points):
    photo = Image.new("L", (640, 480), 50)
    sheet = on_paper(ink(points, (520, 400), height=180, stroke=12), 230, 70)
    photo.paste(sheet.rotate(3, fillcolor=50), (40, 50))
    return samples.saved(photo, "JPEG")


def on_a_small_tilted_sheet(points):
    photo = Image.new("L", (640, 480), 50)
    ImageDraw.Draw(photo).polygon([(155, 100), (410, 47), (480, 380), (225, 433)], 230)
    figure = ink(points, (640, 480), height=140, stroke=12)
    return samples.saved(on_paper(figure, np.asarray(photo, float), 70), "JPEG")


def with_dark_corners(points):
    figure = ink(points, (640, 480), height=180, stroke=14)
    rows, columns = np.indices(figure.shape)
    light = 1 - 0.6 * (np.hypot(rows - 240, columns - 320) / 400) ** 2
    return samples.saved(on_paper(figure, 220 * light, 110 * light), "JPEG")


def turned_by_its_camera(points):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    upright = on_paper(ink(points, (300, 400), height=150, stroke=15))
    return samples.saved(upright.rotate(90, expand=True), "JPEG", exif=exif)


def on_transparency(points):
    alpha = on_paper(ink(points, (300, 300), height=150, stroke=15), 0, 255)
    return samples.saved(Image.merge("LA", [Image.new("L", alpha.size), alpha]))


def in_a_thin_line(points):
    return samples.saved(on_paper(ink(points, (3000, 2000), height=800, stroke=3), 235, 60), "JPEG")


def in_chalk(points):
    return samples.saved(on_paper(ink(points, (400, 300), height=100, stroke=8), 50, 220))


def in_blue_on_yellow(points):
    shades = on_paper(ink(points, (400, 300), height=150, stroke=12))
    return samples.saved(ImageOps.colorize(shades, "navy", "yellow"))


def with_no_margin(points):
    figure = on_paper(ink(points, (300, 300), height=160, stroke=20), 0, 255)
    return samples.saved(ImageOps.invert(figure.crop(figure.getbbox())))


IN_DOUBT = (on_a_dark_table, on_a_small_tilted_sheet, with_dark_corners)


@pytest.mark.parametrize(
    "photograph",
    [
        with_a_margin,
        faint_and_off_centre,
        in_shadow_with_specks,
        on_a_dark_table,
        on_a_small_tilted_sheet,
        with_dark_corners,
        turned_by_its_camera,
        on_transparency,
        in_a_thin_line,
        in_chalk,
        in_blue_on_yellow,
        with_no_margin,
    ],
)
def test_an_upload_is_framed_as_the_training_images_are(photograph, page, shapes):
    explore(page, shapes, "black")
    for label, points in SHAPES.items():
        # With no margin, an L covers much of the edge.
        if photograph in IN_DOUBT or (photograph, label) == (with_no_margin, "L"):
            upload(page, photograph(points), UNSURE, INVERTED)
        else:
            upload(page, photograph(points))
        sent = pixels_of(page.locator("#sent canvas"))
        assert np.corrcoef(sent.ravel(), like_mnist(points).ravel())[0, 1] > 0.9
        assert (np.median(sent), sent.max()) == (0, pytest.approx(255, abs=15))
        expect(page.locator("#label")).to_have_text(label)
    expect_answer_for(page, shapes, "black", sent.tolist())
    expect(page.locator("#sent")).to_contain_text("framed as the model's images are")


def test_an_upload_gets_the_models_background_and_is_said_to_be_inverted(page, shapes):
    explore(page, shapes, "white")
    for photograph, is_inverted in ((with_a_margin, False), (in_chalk, True)):
        upload(page, photograph(TWO))
        sent = pixels_of(page.locator("#sent canvas"))
        assert np.corrcoef(sent.ravel(), like_mnist(TWO).ravel())[0, 1] < -0.9
        assert ("inverted" in page.locator("#sent").text_content()) == is_inverted


@pytest.mark.parametrize(
    ("paper", "pen", "choice"), [(0, 255, "Send it not inverted"), (255, 0, INVERTED)]
)
def test_a_bold_figure_that_is_cropped_tight_is_asked_about(paper, pen, choice, page, shapes):
    explore(page, shapes, "black")
    ring = ink(np.add(RING, 0.5), (300, 300), height=160, stroke=44)
    cropped = on_paper(ring, paper, pen).crop(on_paper(ring, 0, 255).getbbox())
    upload(page, samples.saved(cropped), UNSURE, choice)
    sent = pixels_of(page.locator("#sent canvas"))
    assert sent[14, 14] < 50
    assert sent[6, 14] > 200


def test_a_framed_upload_can_be_inverted_by_hand(page, shapes):
    explore(page, shapes, "black")
    upload(page, on_a_dark_table(TWO), UNSURE, INVERTED)
    chosen = pixels_of(page.locator("#sent canvas"))
    page.get_by_role("button", name="Invert", pressed=True).click()
    expect(page.locator("#sent")).not_to_contain_text("inverted")
    assert not np.array_equal(pixels_of(page.locator("#sent canvas")), chosen)
    page.get_by_role("button", name="Invert", pressed=False).click()
    np.testing.assert_array_equal(pixels_of(page.locator("#sent canvas")), chosen)


@pytest.mark.parametrize(
    ("model", "colours", "background"), [("greys", GREYS, "black"), ("tints", TINTS, "white")]
)
def test_a_figure_keeps_the_shade_that_tells_its_class(model, colours, background, page, shapes):
    explore(page, shapes, model)
    for label, colour in colours.items():
        enlarged = disc(280, colour, background)
        off_centre = ImageOps.expand(enlarged, (40, 20, 320, 180), background)
        for picture in (enlarged, off_centre):
            upload(page, samples.saved(picture))
            sent = pixels_of(page.locator("#sent canvas"), "RGB")
            assert np.abs(sent - np.asarray(disc(28, colour, background))).mean() < 5
            expect(page.locator("#label")).to_have_text(label)


def test_a_model_that_goes_by_shades_asks_before_inverting_changes_them(page, shapes):
    explore(page, shapes, "tints")
    picture = samples.saved(disc(280, TINTS["pink"], "black"))
    upload(page, picture, "changes its shades and colours", INVERTED)
    expect(page.locator("#sent")).to_contain_text("inverted")


def test_a_colour_model_gets_the_figures_colour(page, shapes):
    explore(page, shapes, "colour")
    shades = on_paper(ink(TWO, (400, 300), height=100, stroke=8, centre=(0.3, 0.4)), 0, 255)
    for channel, colour in enumerate(("red", "green")):
        upload(page, samples.saved(ImageOps.colorize(shades, "black", colour)))
        sent = pixels_of(page.locator("#sent canvas"), "RGB")
        assert np.corrcoef(sent[..., channel].ravel(), like_mnist(TWO).ravel())[0, 1] > 0.9
        assert np.delete(sent, channel, 2).max() == 0
        expect(page.locator("#label")).to_have_text(colour)


def test_a_picture_in_the_models_own_form_keeps_its_answer_until_it_is_framed(page, shapes):
    explore(page, shapes, "black")
    moved = np.roll(like_mnist(TWO), 3, 1)
    upload(page, samples.saved(Image.fromarray(moved.astype(np.uint8))))
    np.testing.assert_array_equal(pixels_of(page.locator("#sent canvas")), moved)
    expect_answer_for(page, shapes, "black", moved.tolist())
    page.get_by_role("button", name="Frame", pressed=False).click()
    sent = pixels_of(page.locator("#sent canvas"))
    assert ndimage.center_of_mass(sent) == pytest.approx((13.5, 13.5), abs=0.3)


def test_a_picture_with_no_figure_is_not_made_into_one(page, shapes):
    explore(page, shapes, "black")
    noise = np.random.default_rng(0).normal(0, 2, (480, 640))
    blank = on_paper(0 * noise, 220 + noise)
    scene = Image.fromarray(load_sample_image("flower.jpg"))
    sliver = Image.new("L", (5000, 3), 255)
    for picture in (blank, scene, sliver):
        upload(page, samples.saved(picture, "JPEG"), "No single figure on plain paper", UNFRAMED)
        expect(page.locator("#sent")).to_have_text("What was sent")


def test_a_format_that_the_browser_cannot_read_goes_to_the_server(page, shapes):
    explore(page, shapes, "black")
    own = like_mnist(ELL)
    file = samples.saved(Image.fromarray(own.astype(np.uint8)), "TIFF")
    upload(page, file, "cannot read this file", UNFRAMED)
    expect(page.locator("#label")).to_have_text(answer(shapes, "black", own.tolist())["label"])
    expect_answer_for(page, shapes, "black", own.tolist())


def test_a_wide_drawing_is_not_unusual_to_the_demos_model(page, tmp_path):
    with running("demo", "--folder", tmp_path) as server:
        explore(page, server, "digits")
        flagged = 0
        for width in np.linspace(0.45, 0.8, 8):
            page.get_by_role("button", name="Clear").click()
            draw(page, [(0.1 + width * x, 0.2 + 0.6 * y) for x, y in TWO])
            sent = pixels_of(page.locator("#sent canvas")) * 16 / 255
            prediction = answer(server, "digits", sent.tolist())
            assert prediction["label"] == "2"
            flagged += prediction["unusual"]
        assert flagged <= 1
