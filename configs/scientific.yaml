# Microscopy, remote sensing and medical images, loaded with tifffile: any number of bands, and any sample type.
trainer:
  tiff_loader: tifffile
rules:
  unusual-mode: ignore
