"""Photos from phones, browsers and scanners, and what is said of the files that are not read."""

import io
import tarfile

import numpy as np
import pytest
from PIL import ExifTags, Image
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.photos import photo_size, read_photo
from tests.preprocessing.commands import image_ids, photo_folder, question_file, refused, run
from tests.preprocessing.readers.scratch import write, zipped

STORED = np.uint16([[0, 900, 1000, 1100, 4000]])
CT = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": [0.5, 9], "WindowWidth": [501, 9]}
# By the standard's formula: ((value - 1000) / 500 + 0.5) * 255.
WINDOWED = np.array([0, 76.5, 127.5, 178.5, 255])


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(pixels=STORED, colours="MONOCHROME2", **tags):
    image = item(SOPClassUID=SecondaryCaptureImageStorage, SOPInstanceUID=generate_uid(), **tags)
    image.set_pixel_data(pixels, colours, 8 * pixels.itemsize)
    image.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def lookup_table():
    table = item(LUTDescriptor=[300, 850, 8])
    table.add_new("LUTData", "US", [10] * 100 + [20] * 100 + [30] * 99 + [40])
    return table


@pytest.mark.parametrize(
    ("tags", "levels"),
    [
        (CT, WINDOWED),
        (CT | {"colours": "MONOCHROME1"}, 255 - WINDOWED),
        (CT | {"colours": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, 255 - WINDOWED),
        (CT | {"PresentationLUTShape": "INVERSE"}, 255 - WINDOWED),
        ({"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**CT)])]}, WINDOWED),
        ({"WindowCenter": 1000, "WindowWidth": 10_000}, 127.5 + (STORED[0] - 1000.0) * 0.0255),
        ({"VOILUTSequence": [lookup_table()]}, [10, 10, 20, 30, 40]),
        ({}, STORED[0] * (255 / 4000)),
        ({"WindowCenter": None, "WindowWidth": None}, STORED[0] * (255 / 4000)),
        ({"pixels": np.uint8([[[9, 0, 0], [200, 0, 0]]]), "colours": "RGB"}, [9, 200]),
    ],
)
def test_a_dicom_image_is_shown_through_its_window_and_with_its_polarity(tags, levels, tmp_path):
    path = write(tmp_path / "scan", dicom(**tags))
    assert np.asarray(read_photo(path))[0, :, 0] == pytest.approx(levels, abs=0.6)
    assert photo_size(path) == (len(levels), 1)


@pytest.mark.parametrize(
    ("content", "problem"),
    [(dicom(np.zeros((3, 2, 2), np.uint16)), "holds 3 frames"), (dicom()[:-4], "cut short or damaged")],
    ids=["frames", "cut"],
)
def test_a_dicom_file_that_is_not_one_whole_picture_is_refused(content, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        read_photo(write(tmp_path / "a.dcm", content))


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_phone_s_photo_is_turned_upright_once(kind, tmp_path):
    sideways, exif = Image.new("RGB", (64, 32), "blue"), Image.Exif()
    sideways.paste("red", (0, 0, 32, 32))
    exif[ExifTags.Base.Orientation] = 6  # Its left side is the top.
    sideways.save(tmp_path / "a", kind, exif=exif.tobytes())
    photo = read_photo(tmp_path / "a")
    assert photo.size == photo_size(tmp_path / "a") == (32, 64)
    assert photo.getpixel((16, 8)) == pytest.approx((255, 0, 0), abs=12)


def encoded(kind, red):
    Image.new("RGB", (40, 20), (red, 0, 0)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def as_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def as_folder(path, files):
    for name, content in files.items():
        write(path / name, content)
    return path


@pytest.mark.usefixtures("color_extractor")
@pytest.mark.parametrize(("pack", "name"), [(as_folder, "all"), (zipped, "all.zip"), (as_tar, "all.tar.gz")])
def test_every_photo_is_added_and_every_other_file_is_counted(pack, name, tmp_path):
    kinds = {"a.HEIC": "HEIF", "b.avif": "AVIF", "c.jfif": "JPEG", "d": "PNG"}
    photos = {file: encoded(kind, 40 * at) for at, (file, kind) in enumerate(kinds.items())}
    photos |= {"e.dcm": dicom(np.uint8([[160]])), "1.2.840.7": dicom(np.uint8([[200]]))}
    others = {"x.gif": b"GIF89a", "y.gif": b"GIF89a", "z.nef": encoded("TIFF", 0), "notes.txt": b"x"}
    cache = tmp_path / "cache"
    said = run(cache, "images", pack(tmp_path / name, photos | others))
    assert "warning: left out files that are neither photos nor features: 2 .gif (such as " in said
    assert all(count in said for count in ("1 .nef (", "1 .txt (", "6 images added"))
    questions = question_file(tmp_path / "q.jsonl", *({"image_id": file} for file in photos))
    run(cache, "questions", questions, "--split=s")
    stored = Cache(cache).features("default").read(each.image_id for each in Cache(cache).split("s"))
    assert stored.features[:, 0] == pytest.approx([0, 40, 80, 120, 160, 200], abs=4)


@pytest.mark.usefixtures("color_extractor")
def test_an_export_beside_its_original_is_the_one_that_is_read(tmp_path):
    write(photo_folder(tmp_path / "photos", 1) / "1.dcm", dicom())
    assert "namesake in a commoner format: 1 .dcm" in run(tmp_path / "cache", "images", tmp_path / "photos")
    assert image_ids(tmp_path / "cache") == ["1"]


@pytest.mark.usefixtures("color_extractor")
def test_rows_without_a_photo_are_counted_and_another_picture_gets_its_remedy(tmp_path):
    table = write(photo_folder(tmp_path / "photos", 1) / "q.csv", "image,question\n1.png,Why?\n2.gif,Why?\n")
    assert "they have no image: 1, such as" in run(tmp_path / "cache", "images", table)
    assert "Save it as PNG" in refused(tmp_path / "cache", "images", write(tmp_path / "2.gif", b"GIF89a"))
