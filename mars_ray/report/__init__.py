"""Views of a run folder: the terminal, the HTML report and comparisons."""
