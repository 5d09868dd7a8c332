# Ultralytics 8.4: takes a missing label as background, and drops an image with a side under 10 px.
thresholds:
  min_side: 10
  min_box_side: 2 # augmentation discards smaller boxes
trainer:
  codecs: [jpeg, png, bmp, webp, tiff, avif, heic, jpeg2000]
  extensions: [avif, bmp, dng, heic, heif, jp2, jpeg, jpg, mpo, png, tif, tiff, webp]
  consecutive_classes: true
rules:
  label-missing: warn
