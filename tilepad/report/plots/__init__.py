"""Pictures. Each function takes `ax=` and returns it. Importing this needs matplotlib."""

from tilepad.extras import needs_extra

with needs_extra("notebook"):
    import matplotlib  # noqa: F401
