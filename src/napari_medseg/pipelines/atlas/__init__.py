"""Atlases: their definition, the built-in one, and the head model that is derived from one."""
