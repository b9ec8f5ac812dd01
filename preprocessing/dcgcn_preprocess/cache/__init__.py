"""The cache: immutable LMDB stores, and a manifest that says which of them count.

    manifest.json           what the cache holds (see `manifest.py`)
    stores/NAME/data.mdb    an LMDB store, which never changes once it is here
    stores/NAME/keys        optional: a MessagePack list of the store's image ids, so that it opens quickly
    stores/NAME/origins     optional: a MessagePack map with each image's fingerprint and the full paths of
                            its files, or with the images that a split is waiting for
    drafts/                 unfinished stores
    .lock                   held by the one writer

A command writes a draft, moves it under `stores/`, and then replaces the manifest by a rename. A store that
the manifest does not name is ignored. Readers keep the cache as it was when they opened it, and the next
writer removes the stores that they no longer use. On a file system without locks, those stay on disk.

Every value ends in 8 bytes: the big-endian XXH3-64 of the bytes before them, seeded with the XXH3-64 of the
key. `keys` and `origins` end in the same way, with the store's checksum as their key. No value is a pickle.
`encoding.py` gives the layout of images and questions, `scenes.py` that of scenes, and `grounded.py` that of
the memos, which keep what pretrained networks made of a photo or of a question about it. `rounding.py` has
the rounding that comes before they are stored. `pictures.py` has the memo that finds copies of a photo.

Formats 1 and 2 open as they are, and become format 3 when a command changes them.
"""
