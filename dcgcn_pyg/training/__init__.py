"""From a cache to a run folder."""
