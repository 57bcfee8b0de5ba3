"""Other methods, run on the same event tables as itocast."""
