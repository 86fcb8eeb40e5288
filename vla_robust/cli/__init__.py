"""What the commands share: their typed settings, and the way from a command line to those."""
