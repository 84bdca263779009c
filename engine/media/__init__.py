"""Files in; normalised audio, images and frames out. One reader for each kind."""
