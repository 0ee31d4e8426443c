"""Runs a Python kernel for `heddle check`, which judges it from another process."""
