"""Published measurements, rebuilt as ordinary graphs and set beside the model's predictions."""

from tilepad.validation.accuracy import Accuracy, validate

__all__ = ["Accuracy", "validate"]
