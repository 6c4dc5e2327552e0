"""The stored format: what a reply carries for the calls after it."""
