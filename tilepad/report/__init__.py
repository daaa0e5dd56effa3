"""`Profile`, and its text, HTML and plots."""
