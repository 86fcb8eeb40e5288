"""Meta-World: fifty tasks for a Sawyer arm, each with a scripted expert."""
