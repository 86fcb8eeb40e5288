"""Any environment that LeRobot's factory builds."""
