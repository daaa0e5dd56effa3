"""The errors. Each derives from `TilepadError` and from the built-in that fits the mistake."""

from tilepad_simulator.errors import ProgramError, TargetError, TilepadError

__all__ = [
    "ArgumentTypeError",
    "AxisError",
    "DTypeError",
    "FileError",
    "FillValueError",
    "FormatError",
    "GradientError",
    "GraphError",
    "HostMemoryError",
    "IndexingError",
    "InputError",
    "LabelError",
    "LimitError",
    "MappingError",
    "MissingExtraError",
    "ModelError",
    "NoArithmeticError",
    "OutputError",
    "PaddingError",
    "ProgramError",
    "SavedMappingWarning",
    "ShapeError",
    "TargetError",
    "TileMemoryError",
    "TilepadError",
    "TorchPadError",
]


class ArgumentTypeError(TilepadError, TypeError):
    """An argument is the wrong kind of thing."""


class DTypeError(TilepadError, TypeError, ValueError):
    """An element type is unknown, or does not suit the operation."""


class NoArithmeticError(DTypeError):
    """A target cannot compute in an element type."""


class ShapeError(TilepadError, ValueError):
    """A shape is impossible, or two shapes do not agree."""


class AxisError(TilepadError, ValueError, IndexError):
    """An axis is out of range or named twice."""


class IndexingError(TilepadError, IndexError, ValueError):
    """An index is out of range, or is not one that gives a view."""


class PaddingError(TilepadError, ValueError):
    """Widths or a mode cannot be applied to a tensor."""


class TorchPadError(PaddingError, RuntimeError):
    """The same, from `tilepad.torch`, where PyTorch would raise a RuntimeError."""


class FillValueError(TilepadError, ValueError, OverflowError):
    """A value has no counterpart in the element type."""


class MappingError(TilepadError, ValueError):
    """A mapping does not give each element one tile of the target."""


class GraphError(TilepadError, ValueError):
    """An op cannot join a graph, such as one that writes to constants."""


class InputError(TilepadError, ValueError):
    """Data given to a run is missing or does not suit its tensor."""


class OutputError(TilepadError, ValueError):
    """An array given as `out` cannot take the result."""


class HostMemoryError(TilepadError, MemoryError):
    """This computer has too little memory for a result or a simulation."""


class FileError(TilepadError, OSError):
    """A file cannot be read or written."""


class FormatError(TilepadError, ValueError):
    """A file is damaged, of another kind, or from a newer release."""


class ModelError(TilepadError, ValueError):
    """An ONNX model cannot be imported."""


class LabelError(TilepadError, KeyError):
    """Nothing has this label."""


class LimitError(TilepadError, ValueError):
    """A job is past one of the limits in `tilepad.limits`."""


class TileMemoryError(TilepadError, MemoryError):
    """A program needs more memory on some tile than the tile has."""


class MissingExtraError(TilepadError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class SavedMappingWarning(TilepadError, UserWarning):  # noqa: N818 - it is raised only under -W error
    """Some entries of a file of mappings were left out, or may be on the wrong tensors."""


class SplitError(GraphError):
    """A batch cannot be shared out among replicas, since some op mixes its samples."""


class GradientError(GraphError):
    """A gradient was asked for through something that has none."""
