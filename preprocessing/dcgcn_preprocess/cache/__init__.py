"""The cache: immutable LMDB stores, and a manifest that says which of them count. See `docs/cache.md`."""
