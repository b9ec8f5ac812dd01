"""Asking a trained run about one image, without its cache."""
