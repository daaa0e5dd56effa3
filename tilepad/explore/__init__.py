"""Comparing, sweeping and searching mappings."""
