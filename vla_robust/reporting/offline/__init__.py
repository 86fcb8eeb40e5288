"""Views of runs on a recording. They show how far actions shift, and never a rate of success."""
