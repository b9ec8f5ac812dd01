"""Models written as a researcher would write them: one file each, with only the public names."""
