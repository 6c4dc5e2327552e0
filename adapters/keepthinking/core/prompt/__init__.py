"""Compares two versions of a prompt or of stored memory, and puts the difference into words. It knows only text."""
