"""What a run folder holds, and opening one. Training writes it, and everything else reads it."""
