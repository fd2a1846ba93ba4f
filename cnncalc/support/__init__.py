"""What every stage uses: diagnostics, limits, formatting, files and literals."""
