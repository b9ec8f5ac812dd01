import io
import pickle
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_FEATURE_LINE_BYTES, MAX_REGIONS
from dcgcn_preprocess.readers.photos import read_photo
from dcgcn_preprocess.readers.regions import read_regions
from dcgcn_preprocess.readers.sources import find_sources
from tests.preprocessing.readers.feature_writers import WRITERS, bottom_up_row, encode, make_images, write_tsv
from tests.preprocessing.readers.scratch import (
    HTML_PAGE,
    good_and_bad,
    gzipped,
    mutate,
    mutations,
    scratch_folder,
    write,
    zipped,
)

STREAMABLE = [name for name in WRITERS if not name.startswith("ban")]


def read_all(*paths):
    return good_and_bad(row for path in paths for row in read_regions(path))


def assert_reads_as(paths, images):
    found, bad = read_all(*paths)
    assert bad == []
    found.sort(key=lambda regions: -int(regions.image_id))
    for regions, image in zip(found, images, strict=True):
        assert (regions.image_id, regions.size) == (str(image.number), (image.width, image.height))
        np.testing.assert_array_equal(regions.features, image.features, strict=True)
        assert (regions.boxes.shape, regions.boxes.dtype) == (image.boxes.shape, image.boxes.dtype)
        np.testing.assert_allclose(regions.boxes, image.boxes, rtol=1e-6)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=3), st.integers(13, 700), st.integers(0, 99))
def test_every_format_gives_the_same_regions(name, counts, width, seed):
    images = make_images([counts[0]] * len(counts) if name == "ban-fixed" else counts, width, seed)
    with scratch_folder() as folder:
        written = WRITERS[name](folder, images)
        assert find_sources([folder]).feature_files == sorted(written)
        assert_reads_as(written, images)


@pytest.mark.parametrize("name", WRITERS)
@given(mutations, st.integers(0, 1))
def test_damaged_files_give_well_formed_regions_or_input_errors(name, changes, which):
    with scratch_folder() as folder:
        [path] = WRITERS[name](folder, make_images([3]))
        # HDF5's own bytes are its library's to parse.
        ours = sorted(file for file in folder.rglob("*.*") if file.suffix != ".hdf5")
        mutate(ours[which % len(ours)], changes)
        with suppress(InputError):
            for regions in read_all(path)[0]:
                assert regions.features.ndim == 2
                assert regions.boxes.shape == (len(regions.features), 4)
                assert min(regions.size) >= 1


@pytest.mark.parametrize("name", STREAMABLE)
def test_zipped_and_gzipped_files_are_read_unopened(name, tmp_path):
    images = make_images()
    paths = WRITERS[name](tmp_path, images)
    members = {f"val/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}
    archive = zipped(tmp_path / "all.zip", {**members, "__MACOSX/val/._a.tsv": "junk", "README": "hello"})
    assert_reads_as([archive], images)
    assert_reads_as(map(gzipped, paths), images)


@pytest.mark.parametrize("name", WRITERS)
def test_progress_sums_to_the_size_on_disk(name, tmp_path):
    path, steps = WRITERS[name](tmp_path, make_images())[0], []
    list(read_regions(path, steps.append))
    assert sum(steps) == path.stat().st_size


def test_progress_counts_compressed_bytes(tmp_path):
    [plain] = WRITERS["bottom-up"](tmp_path, make_images(width=2048))
    for path in gzipped(plain), zipped(tmp_path / "a.zip", {"a.tsv": plain.read_bytes()}):
        steps = []
        list(read_regions(path, steps.append))
        assert sum(steps) == pytest.approx(path.stat().st_size, rel=0.01)


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [
        (5, "AAAAA", "cut short"),
        (5, "AAAA*AAA", "not base64"),
        (5, encode(np.zeros(7, "f4")), "28 bytes"),
        (5, encode(np.zeros((3, 512), "f4")), "512 wide, but the file's width is 1024"),
        (4, encode(np.zeros(15, "f4")), "boxes of shape (3, 5)"),
        (3, 0, "0 regions"),
        (3, MAX_REGIONS + 1, "2,049 regions"),
        (1, "wide", "width is not a whole number"),
        (2, -1, "image size"),
        (5, "AAAA\tAAAA", "6 columns, but has 7"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_read(position, column, value, problem, tmp_path):
    rows = [bottom_up_row(image) for image in make_images(width=1024)]
    rows[position][column] = value
    good, [message] = read_all(write_tsv(tmp_path / "a.tsv", rows))
    assert len(good) == 2
    assert f"a.tsv, line {position + 1}, image {900 - position}: " in message
    assert problem in message


def test_a_line_over_the_limit_spoils_only_itself(tmp_path):
    first, _, last = map(bottom_up_row, make_images())
    huge = [7, 640, 480, 3, "AAAA", "A" * MAX_FEATURE_LINE_BYTES]
    good, [message] = read_all(write_tsv(tmp_path / "a.tsv", [first, huge, last]))
    assert [regions.place[-6:] for regions in good] == ["line 1", "line 3"]
    assert "line 2, image 7: the line is over the limit" in message


def test_a_tsv_as_other_programs_save_it(tmp_path):
    images = make_images()
    rows = [
        [f"{number}.0", *rest, f"b'{boxes}'", f" {x} "]
        for number, *rest, boxes, x in map(bottom_up_row, images)
    ]
    header = ["\ufeffImage_ID", "image_w", "image_h", "num_boxes", "boxes", "features"]
    assert_reads_as([write_tsv(tmp_path / "a.tsv", [header, [], *rows, [" "]])], images)


def test_a_title_in_a_tsv_is_a_bad_row_to_remove(tmp_path):
    good, [message] = read_all(write_tsv(tmp_path / "a.tsv", [["Ours"], *map(bottom_up_row, make_images())]))
    assert len(good) == 3
    assert "Remove a title" in message


def test_a_header_with_the_height_first_is_refused(tmp_path):
    header = ["img_id", "img_h", "img_w", "num_boxes", "boxes", "features"]
    with pytest.raises(InputError, match="Make them image_id, image_w, image_h"):
        read_all(write_tsv(tmp_path / "a.tsv", [header, *map(bottom_up_row, make_images())]))


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.tsv", HTML_PAGE, "HTML"),
        ("a.zip", HTML_PAGE, "HTML"),
        ("a.tsv", b"", "empty"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("a.tsv", b"some\twords\n", "no known format"),
        ("a.tsv", b"1\t2\t2\t1\tAAAA\tAAAA\r" * 3, "carriage return"),
        ("a.tsv.gz", b"\x1f\x8b\x08\0\0", "cut short"),
        ("a.zip", b"PK\x03\x04", "not a whole zip"),
    ],
)
def test_a_bad_file_raises(name, content, problem, tmp_path):
    with pytest.raises(InputError, match=f"{name}: .*{problem}"):
        read_all(write(tmp_path / name, content))


def test_a_comment_in_json_is_named_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"a.json, line 1: .*near `// scenes`. Remove the comment"):
        read_all(write(tmp_path / "a.json", b'// scenes\n[{"objects": []}]'))


def test_vinvl_needs_sizes(tmp_path):
    [path] = WRITERS["vinvl"](tmp_path, make_images())
    sizes = tmp_path / "predictions.tsv"
    sizes.write_text(sizes.read_text().replace("899\t", "5\t"))
    good, [message] = read_all(path)
    assert len(good) == 2
    assert "image 899" in message
    sizes.unlink()
    with pytest.raises(InputError, match="not the images' sizes"):
        read_all(path)


def test_vinvl_rows_without_a_box_are_not_cut_down(tmp_path):
    images = make_images(width=64)
    [path] = WRITERS["vinvl"](tmp_path, images)
    write_tsv(path, ([image.number, 3, encode(image.features)] for image in images))
    good, bad = read_all(path)
    assert good == []
    assert "last six values" in bad[0]


@pytest.mark.parametrize(
    ("changed", "problem"),
    [
        ({"x": None}, "has no features"),
        ({"bbox": None}, "has no boxes"),
        ({"image_h": None}, "has no image height"),
        ({"x": np.zeros((3, 3))}, "either axis"),
        ({"x": np.zeros((5, 8))}, "5 regions have boxes of shape (3, 4)"),
        ({"x": np.zeros((3, 8), int)}, "Save them as floats"),
        ({"x": np.array([print], object)}, "type object"),
        ({"bbox": np.zeros((MAX_REGIONS + 1, 4))}, "2,049 regions"),
    ],
)
def test_an_unusable_npz_is_a_bad_row(changed, problem, tmp_path):
    arrays = {"x": np.zeros((3, 8)), "bbox": np.zeros((3, 4)), "image_w": 4, "image_h": 3, **changed}
    np.savez(tmp_path / "7.npz", **{key: value for key, value in arrays.items() if value is not None})
    _, [message] = read_all(tmp_path / "7.npz")
    assert problem in message


def test_huge_arrays_are_refused_from_their_headers(tmp_path):
    header, boxes = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (36, 10**7)}
    )
    np.save(boxes, np.zeros((36, 4)))
    bomb = header.getvalue() + bytes(2**25)
    paths = (
        zipped(tmp_path / "1.npz", {"x.npy": bomb, "bbox.npy": boxes.getvalue()}),
        write(tmp_path / "2.npy", bomb),
    )
    tracemalloc.start()
    _, bad = read_all(*paths)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ["shape (36, 10000000)" in message for message in bad] == [True, True]
    assert peak < 2**24


def test_mmf_features_without_their_info_file(tmp_path):
    [path] = WRITERS["mmf"](tmp_path, make_images([3]))
    next(tmp_path.glob("*_info.npy")).unlink()
    assert "no boxes" in read_all(path)[1][0]


@pytest.mark.parametrize("name", ["ban-fixed", "ban-adaptive"])
@pytest.mark.parametrize(
    "rows", [{1: 0, 2: 1}, {1: 0, 2: 1, 3: 1}, {1: 0, 2: 1, 3: 2, 4: 3}, [1, 2, 3], None]
)
def test_hdf5_needs_its_own_id_map(name, rows, tmp_path):
    [path] = WRITERS[name](tmp_path, make_images())
    id_map = next(tmp_path.rglob("*.pkl"))
    id_map.unlink() if rows is None else id_map.write_bytes(pickle.dumps(rows))
    with pytest.raises(InputError, match=r"val_imgid2idx\.pkl"):
        read_all(path)


def test_hdf5_rows_that_ban_never_filled_are_left_out(tmp_path):
    *images, last = make_images()
    [path] = WRITERS["ban-fixed"](tmp_path, [*images, last._replace(boxes=last.boxes * 0)])
    write(tmp_path / "val_imgid2idx.pkl", pickle.dumps({900: 0, 899: 1}))
    assert_reads_as([path], images)


def test_an_hdf5_image_without_regions_is_a_bad_row(tmp_path):
    good, [message] = read_all(*WRITERS["ban-adaptive"](tmp_path, make_images([2, 0, 3])))
    assert len(good) == 2
    assert "row 1, image 899: has 0 regions" in message


def test_hdf5_that_is_packed_or_cut(tmp_path):
    [path] = WRITERS["ban-fixed"](tmp_path, make_images())
    with pytest.raises(InputError, match="Unpack"):
        read_all(gzipped(path))
    with pytest.raises(InputError, match="cut short"):
        read_all(write(path, path.read_bytes()[:-100]))


def test_hdf5_without_h5py_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"\[hdf5\]"):
        read_all(write(tmp_path / "a.hdf5", b"\x89HDF\r\n\x1a\n"))


def test_real_features_have_the_sizes_of_their_photos(real_data):
    sources = find_sources([real_data / "bottom_up_features"])
    found, bad = read_all(*sources.feature_files)
    assert (len(found), bad) == (28, [])
    assert {regions.features.shape for regions in found} == {(36, 2048)}
    assert all((regions.boxes[:, 2:] <= regions.size).all() for regions in found)
    sizes = {regions.image_id: regions.size for regions in found}
    assert len(sources.photos) == 18
    for photo in sources.photos:
        assert sizes[str(int(photo.stem[-12:]))] == read_photo(photo).size
