"""Makes `builtin:scenes`: teaches `guided` what words mean and how to parse, and calibrates it."""
