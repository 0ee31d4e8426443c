"""GPUs for a machine that has none: PyTorch's own `cuda` device, with the CPU behind it."""
