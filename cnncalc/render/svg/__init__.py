"""SVG figures. Lengths are CSS pixels (96 per inch), before the figure is scaled to the requested width."""
