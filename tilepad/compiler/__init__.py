"""From a graph and its mappings to traffic, memory and a program of machine steps."""
