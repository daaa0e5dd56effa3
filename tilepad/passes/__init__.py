"""Passes. Each is a function that takes a `Program` and gives another."""
