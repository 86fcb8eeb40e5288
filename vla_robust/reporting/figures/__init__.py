"""Figures to publish: PDF and SVG at the width of a column, each with its data beside it."""
