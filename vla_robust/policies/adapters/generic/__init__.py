"""Any registered LeRobot policy type, through its public methods alone."""
