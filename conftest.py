"""Keeps the garbage collector away from what the tests import, which is large and never garbage."""

import gc

gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()
