"""Choosing a layout for every buffer, and a plan for every op that may have one."""
