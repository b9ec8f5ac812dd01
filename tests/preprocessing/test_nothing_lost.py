"""Real processes that are killed, run out of disk or memory, or meet each other."""

import os
import resource
import shutil
import signal
import struct
import sys
import zlib
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from dcgcn_preprocess import limits
from dcgcn_preprocess.cache import draft
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.writer import writing
from tests.preprocessing.commands import (
    Outcome,
    assert_holds,
    contents,
    error_of,
    feature_file,
    files_of,
    photo_folder,
    question_file,
    run,
)
from tests.preprocessing.processes import forked, in_child
from tests.preprocessing.readers.feature_writers import bottom_up_row, make_images, write_tsv
from tests.preprocessing.readers.scratch import scratch_folder, write

pytestmark = pytest.mark.usefixtures("loaded_spacy", "color_extractor")
NOBODY = 65534


@pytest.fixture(params=["new cache", "features", "photos", "questions", "replaced questions"])
def command(request, cache, tmp_path):
    """A command that changes `cache`."""
    if request.param == "new cache":
        shutil.rmtree(cache)
        return "images", tmp_path / "first.tsv"
    if request.param == "features":
        return "images", feature_file(tmp_path / "new.tsv", make_images([2] * 4, seed=1)), "--replace"
    if request.param == "photos":
        return "images", photo_folder(tmp_path / "photos", 3), "--features", "photos"
    if request.param == "replaced questions":
        run(cache, "questions", question_file(tmp_path / "q.jsonl", {"answer": "old"}), "--split", "val")
    return "questions", question_file(tmp_path / "q.jsonl", {}, {}, {}), "--split", "val", "--replace"


def signal_at(step, number=signal.SIGKILL, *, records_only=False):
    """A step is the writing of a record, or any change to a file or folder."""
    steps, put = count(), draft.Draft.put

    def take_step():
        if next(steps) == step:
            os.kill(os.getpid(), number)

    def watch(event, arguments):
        changes = event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
        if changes or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            take_step()

    draft.COMMIT_BYTES = 0
    draft.Draft.put = lambda *arguments: take_step() or put(*arguments)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not records_only:
        sys.addaudithook(watch)


def held(cache):
    return contents(cache) if (cache / "manifest.json").exists() else ({}, {})


def copy_of(cache, name):
    return shutil.copytree(cache, cache.with_name(name)) if cache.exists() else cache.with_name(name)


def assert_no_litter(cache):
    stores = {Path("stores", store.name, "data.mdb") for store in Cache(cache).stores}
    manifest = Cache(cache).manifest
    of_images = [store for entry in manifest.features.values() for store in entry.stores]
    of_images += manifest.memos.get("pixels", [])
    listings = (Path("stores", store.name, name) for store in of_images for name in ("keys", "origins"))
    assert set(files_of(cache)) == {Path("manifest.json"), *stores, *listings}


def test_a_kill_at_any_step_leaves_all_or_nothing_and_repeating_finishes(cache, command):
    run(undisturbed := copy_of(cache, "undisturbed"), *command)
    before, after = held(cache), held(undisturbed)
    for step in count():
        victim = copy_of(cache, f"killed-{step}")
        outcome = forked(victim, *command, prepare=partial(signal_at, step))
        if outcome.status == 0:
            break
        assert outcome.status == -signal.SIGKILL, outcome.messages
        assert held(victim) in (before, after)
        run(victim, *command)
        assert held(victim) == after
        assert_no_litter(victim)
    assert step > 8


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, -15), (signal.SIGINT, 130)]
)
def test_an_interrupted_extraction_goes_on_where_it_stopped(tmp_path, color_extractor, number, status):
    cache, photos = tmp_path / "cache", photo_folder(tmp_path / "photos", 5)
    outcome = forked(cache, "images", photos, prepare=partial(signal_at, 3, number, records_only=True))
    assert outcome.status == status
    assert "resuming: 3 photos" in run(cache, "images", photos)
    assert color_extractor.extracted == [(0, 4, 0), (0, 5, 0)]
    assert Cache(cache).features("default").read("12345").features[:, 1].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("size", [0, 100, 8192])
def test_an_interrupted_extraction_whose_draft_was_cut_starts_again(tmp_path, size):
    cache, photos = tmp_path / "cache", photo_folder(tmp_path / "photos", 5)
    forked(cache, "images", photos, prepare=partial(signal_at, 3, records_only=True))
    regions, patches, pixels = sorted(cache.glob("drafts/*/data.mdb"))
    for data in (regions, patches, pixels):
        os.truncate(data, size)
    assert "5 images added" in forked(cache, "images", photos).messages


@pytest.mark.parametrize("room", [0, 5000, 10_000])
def test_a_full_disk_is_a_message_and_repeating_finishes(cache, command, room):
    run(undisturbed := copy_of(cache, "undisturbed"), *command)
    before = held(cache)
    outcome = forked(
        cache, *command, prepare=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    )
    assert "free disk space" in error_of(outcome)
    assert held(cache) == before
    run(cache, *command)
    assert held(cache) == held(undisturbed)
    assert_no_litter(cache)


def test_a_second_writer_is_refused_while_readers_go_on(cache, tmp_path):
    with writing(cache) as writer, writer.draft() as unfinished:
        unfinished.put(b"1", b"half of a job")
        assert "another command is writing here" in error_of(forked(cache, "images", tmp_path / "first.tsv"))
        assert "intact" in forked(cache, "verify").messages
        assert_holds(cache, make_images())
        assert (cache / "drafts" / "scratch").exists()


def test_a_forked_reader_goes_on_with_the_set_that_its_parent_opened(cache):
    images = Cache(cache).features("default")
    expected = images.read(["899"]).features.tolist()
    assert in_child(lambda: images.read(["899"]).features.tolist()) == expected
    assert images.read(["899"]).features.tolist() == expected


def test_a_read_only_cache_is_read_and_refuses_writers(cache, tmp_path):
    def lose_root():
        """Permissions do not bind root."""
        if os.getuid() == 0:
            os.setuid(NOBODY)

    def read():
        lose_root()
        assert not os.access(copy, os.W_OK)
        return contents(copy)

    run(cache, "questions", question_file(tmp_path / "q.jsonl", {}), "--split", "val")
    run(cache, "verify")  # Imports now what the other user may not be allowed to.
    with scratch_folder() as folder:  # `tmp_path` is closed to other users.
        copy, source = shutil.copytree(cache, folder / "cache"), shutil.copy(tmp_path / "first.tsv", folder)
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o555)
        assert in_child(read) == contents(cache)
        assert forked(copy, "verify", prepare=lose_root) == Outcome(0, f"{copy}: intact\n")
        assert "cannot be written" in error_of(forked(copy, "images", source, prepare=lose_root))


def too_many_regions(folder):
    path = folder / "1.npz"
    np.savez_compressed(path, features=np.zeros((10**5, 1)), boxes=np.zeros((10**5, 4)), width=9, height=9)
    return ("images", path), "has 100,000 regions"


def endless_row(folder):
    path = write_tsv(folder / "endless.tsv", map(bottom_up_row, make_images([3] * 5)))
    os.truncate(path, 2**33)
    return ("images", path, "--replace"), "the line is over the limit of 64 MiB"


def endless_question(folder):
    path = question_file(folder / "endless.jsonl", {}, {})
    os.truncate(path, 2**33)
    return ("questions", path, "--split", "val"), "line 3: is over the limit of 16 MiB"


def too_many_words(folder):
    path = question_file(folder / "long.jsonl", {"question": "a " * 2000})
    return ("questions", path, "--split", "val"), "line 1: the question has 2,000 words"


def too_many_pixels(folder):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">2I5B", 13_000, 13_000, 8, 2, 0, 0, 0))
    path = write(folder / "1.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(999))))
    return ("images", path, "--features", "photos"), f"has more than {limits.MAX_PIXELS:,} pixels"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the size of a process from /proc")
@pytest.mark.parametrize(
    "case", [too_many_regions, endless_row, endless_question, too_many_words, too_many_pixels]
)
def test_limits_refuse_under_a_memory_cap(cache, tmp_path, case):
    def cap_memory():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)

    (command, expected), before = case(tmp_path), contents(cache)
    error = error_of(forked(cache, *command, prepare=cap_memory))
    assert str(command[1]) in error
    assert expected in error
    assert contents(cache) == before
