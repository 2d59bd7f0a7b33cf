"""Linear smoothers and kernel densities."""
