"""`align`: how far each camera has moved since a recording, and which way back."""
