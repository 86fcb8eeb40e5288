"""LIBERO, through LeRobot's wrapper. Importing this package loads neither."""
