"""Time, memory and disk on generated data of the size of VQA v2."""
