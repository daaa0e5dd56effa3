"""From an op and its layouts to steps of the machine, and from those to memory."""
