"""The primitives, a file each. Every op is one of these, or is composed from them in `tilepad.ops`."""
