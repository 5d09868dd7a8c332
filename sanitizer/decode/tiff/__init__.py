"""Validating TIFF files: every page, strip and tile. Importing a module of this package imports tifffile."""
