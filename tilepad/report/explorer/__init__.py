"""The interactive report. Python works out its figures, and the files in static/ draw them."""
