"""Packing blocks into a budget, shrinking what is too large, and rendering the prompt. No I/O."""
