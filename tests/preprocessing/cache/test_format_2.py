"""Format 2 keeps a question file's other fields, and scene graphs. Its fixtures are never built again."""

import shutil
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.verify import find_damage
from tests.preprocessing.commands import contents, question_file, refused, run

FIXTURES = Path(__file__).parents[2] / "fixtures"
FIELDS = {
    "Organ": " café ",
    "level": 2,
    "is_open": True,
    "tags": ["a", "b"],
    "long": "x" * 300,
    "blank": "",
    "no": None,
}
STORED = {"Organ": "café", "level": "2", "is_open": "true", "tags": '["a","b"]', "long": "x" * 256}


def test_the_fixture_reads_back():
    cache = Cache(FIXTURES / "format-2" / "cache")
    assert (cache.manifest.format, list(find_damage(cache))) == (2, [])
    assert [record.extra_fields for record in cache.split("train")] == [STORED, None]


def test_an_older_cache_is_written_in_the_newest_format_and_keeps_its_fingerprints(tmp_path):
    cache = shutil.copytree(FIXTURES / "format-1" / "cache", tmp_path / "cache")

    def command(fields, *flags):
        return (
            "questions",
            question_file(tmp_path / "q.jsonl", {"image_id": 1} | fields),
            "--split=new",
            *flags,
        )

    old = contents(cache)
    run(cache, *command({}))
    first, (images, splits) = Cache(cache).manifest, contents(cache)
    assert (first.format, images, {name: splits[name] for name in old[1]}) == (3, *old)
    assert "Pass --replace" in refused(cache, *command(FIELDS))

    run(cache, *command(FIELDS, "--replace"))
    whole = xxh3_64_hexdigest(FIELDS["long"].encode())
    assert Cache(cache).split("new")[0].extra_fields == STORED | {"long": f"{STORED['long']}...{whole}"}
    assert Cache(cache).split("new").entry.fingerprint == first.splits["new"].fingerprint  # So runs resume.
    assert "unchanged" in run(cache, *command(FIELDS))
    assert "Pass --replace" in refused(cache, *command({"Organ": "lung"}))


def test_a_repeated_column_hides_nothing(tmp_path):
    (tmp_path / "q.csv").write_text("image_id,question,note,note,,\n1,What?,a,b,,\n")
    assert "kept, for --by and --group: note, note 4" in run(
        tmp_path / "cache", "questions", tmp_path / "q.csv", "--split=new"
    )
    assert Cache(tmp_path / "cache").split("new")[0].extra_fields == {"note": "a", "note 4": "b"}


def test_the_fixture_of_scenes_reads_back():
    cache = Cache(FIXTURES / "format-2" / "scenes")
    assert (cache.manifest.format, list(find_damage(cache))) == (2, [])
    images = cache.features("default").read(["kitchen", "empty"])
    scene = images.scenes.unpacked()
    assert (images.counts.tolist(), images.boxes.tolist()) == ([2, 0], [[10, 20, 60, 90], [0, 80, 640, 480]])
    assert (scene.names, scene.attributes, scene.scores[0]) == (["café cup", "table"], [["red"], []], 0.5)
    assert (scene.edge_index.tolist(), scene.relations, scene.edge_attr.tolist()) == (
        [[0], [1]],
        ["on"],
        [[0.25]],
    )
