"""What users call: `train`, `evaluate`, `predict` and `Predictor`."""
