"""Vectors of eight doubles, masks, raw pointers, and the elementary functions built on them."""
