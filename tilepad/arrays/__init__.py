"""Padding NumPy arrays, by carrying out the view that a Padder builds."""
