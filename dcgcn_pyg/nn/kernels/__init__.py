"""The layer's per-edge work, fused. `docs/speed.md` explains how."""
