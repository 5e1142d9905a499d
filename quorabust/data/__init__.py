"""Reading files and frames, and one meaning and one key for each cell."""
