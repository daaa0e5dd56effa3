"""The root of all errors, and those that the machine raises."""


class TilepadError(Exception):
    """The root of all errors. Each subclass also derives from the fitting built-in."""


class TargetError(TilepadError, ValueError):
    """A description of a machine is incomplete, unreadable or impossible."""


class ProgramError(TilepadError, ValueError):
    """A program of steps does not suit the machine that is to run it."""
