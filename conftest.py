"""Keeps the garbage collector away from what the tests import, which is large and never garbage."""

import atexit
import gc

gc.disable()
atexit.register(gc.unfreeze)  # Or Triton would report its objects as leaked.


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000)  # Tests import much more as they go, and each full pass would walk all of it.
    gc.enable()
