"""Backends run the model, move its cache and call the beam step."""
