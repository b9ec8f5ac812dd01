"""Readers of users' files. None of them imports torch, spaCy or h5py, or runs code from a file."""
