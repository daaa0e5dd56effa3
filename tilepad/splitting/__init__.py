"""Sharing a program's work among IPUs. That changes what is costed, and never a value."""
