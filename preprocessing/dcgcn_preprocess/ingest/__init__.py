"""Checks what readers and extractors produce, and adds it to a cache: all of it, or nothing."""
