"""Small replacements for the libraries that a script imports."""
