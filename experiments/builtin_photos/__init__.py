"""How `builtin:photos` is made."""
