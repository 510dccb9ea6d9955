"""Timing a bundle."""
