"""Attention as numbers, figures and pages."""
