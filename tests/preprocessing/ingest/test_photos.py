import os

import pytest
from PIL import ExifTags, Image

from dcgcn_preprocess.cache.reader import Cache
from tests.preprocessing.commands import attempt, error_of, files_of, image_ids, photo_folder, refused, run
from tests.preprocessing.readers.scratch import write, zipped

pytestmark = pytest.mark.usefixtures("color_extractor")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    return photo_folder(tmp_path / "photos", 5)


def colors(cache, *ids):
    return Cache(cache).features("default").read(ids).features.tolist()


def test_each_photo_gets_its_own_regions_whatever_its_shape(cache, photos):
    Image.new("RGB", (30, 50), (9, 9, 9)).save(photos / "2.png")
    run(cache, "images", photos)
    assert colors(cache, "1", "2", "3", "5") == [[0, 1, 0], [9, 9, 9], [0, 3, 0], [0, 5, 0]]
    assert Cache(cache).features("default").read(["1", "2"]).boxes.tolist() == [
        [0, 0, 20, 20],
        [0, 0, 15, 50],
    ]


def test_boxes_are_in_the_upright_photo_s_pixels(cache, tmp_path):
    sideways, exif = Image.new("RGB", (80, 40)), Image.Exif()
    sideways.paste((200, 0, 0), (0, 20, 40, 40))
    exif[ExifTags.Base.Orientation] = 6
    sideways.save(tmp_path / "phone.png", exif=exif)
    run(cache, "images", tmp_path / "phone.png")
    stored = Cache(cache).features("default").read(["phone"])
    assert (stored.sizes.tolist(), stored.boxes.tolist()) == ([[40, 80]], [[0, 0, 20, 80]])
    assert stored.features.tolist() == [[200, 0, 0]]


def test_the_same_photos_again_extract_and_change_nothing(cache, photos, tmp_path, color_extractor):
    run(cache, "images", photos)
    before = files_of(cache)
    archive = zipped(tmp_path / "photos.zip", {path.name: path.read_bytes() for path in photos.iterdir()})
    for source in (photos, archive):
        assert "5 unchanged" in run(cache, "images", source)
    assert len(color_extractor.extracted) == 5
    assert files_of(cache) == before


def test_another_photo_under_an_id_needs_replace(cache, photos):
    run(cache, "images", photos)
    photo_folder(photos, 1, red=7)
    assert "1.png, image 1: differs" in refused(cache, "images", photos)
    assert "1 replaced, 4 unchanged" in run(cache, "images", photos, "--replace")
    assert colors(cache, "1", "2") == [[7, 1, 0], [0, 2, 0]]


def test_a_corrupt_photo_is_named_and_costs_no_finished_work(cache, photos, color_extractor):
    os.truncate(photos / "5.png", 50)
    assert "5.png: is cut short or damaged" in error_of(attempt(cache, "images", photos))
    assert Cache(cache).manifest.features == {}
    photo_folder(photos, 1, red=7)
    (photos / "2.png").unlink()
    color_extractor.extracted.clear()
    assert "skipped " + str(photos / "5.png") in run(cache, "images", photos, "--skip-bad")
    assert color_extractor.extracted == [(7, 1, 0)]
    assert image_ids(cache) == ["1", "3", "4"]


def test_a_corrupt_photo_never_shadows_a_good_one(cache, photos):
    write(photos / "1.jpg", b"\xff\xd8\xff cut")
    assert "bad rows skipped: 1" in run(cache, "images", photos, "--skip-bad")
    assert colors(cache, "1") == [[0, 1, 0]]


def test_two_photos_cannot_share_an_id(cache, photos):
    Image.new("RGB", (8, 8)).save(photos / "1.jpg")
    error = error_of(attempt(cache, "images", photos))
    assert f"1.png, image 1: is a duplicate id: {photos / '1.jpg'}" in error


def test_a_name_may_hold_any_space_but_must_be_utf8(cache, photos):
    screenshot = "Screenshot at 9.41\u202fAM"
    (photos / "1.png").rename(photos / f"{screenshot}.png")
    (photos / "2.png").rename(photos / os.fsdecode(b"caf\xe9.png"))
    assert "is not printable UTF-8" in run(cache, "images", photos, "--skip-bad")
    assert image_ids(cache) == ["3", "4", "5", screenshot]
