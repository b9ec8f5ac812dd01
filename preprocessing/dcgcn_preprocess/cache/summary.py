"""What a cache holds, as plain data."""

from typing import Any

from dcgcn_preprocess.cache.reader import Cache


def summarize(cache: Cache) -> dict[str, Any]:
    for store in cache.stores.values():
        store.check_size()
    manifest = cache.manifest
    features = {
        name: {
            "images": entry.images,
            "width": entry.recipe.width,
            "extractor": entry.recipe.extractor,
            "settings": entry.recipe.settings,
            "regions": entry.regions,
            "edges": entry.edges,
            "share_pruned": 1 - entry.edges / entry.pairs if entry.pairs else 0.0,
            "bytes": sum(store.bytes for store in entry.stores),
            "sources": entry.sources,
        }
        for name, entry in manifest.features.items()
    }
    split_details = {
        name: {
            "answered": entry.answered,
            "file_format": entry.file_format,
            "parser": entry.parser,
            "bytes": entry.store.bytes,
            "sources": entry.sources,
        }
        for name, entry in manifest.splits.items()
    }
    splits = {name: entry.questions for name, entry in manifest.splits.items()}
    return {"format": manifest.format, "features": features, "splits": splits, "split_details": split_details}
