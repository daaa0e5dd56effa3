"""Moving real bytes along a view."""
