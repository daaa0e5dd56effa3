"""Mappings in files, and how a file says which tensor each one is for."""

from tilepad.explore.saved.mappings import load_mappings, nameable, save_mappings

__all__ = ["load_mappings", "nameable", "save_mappings"]
