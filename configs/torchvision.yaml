# torchvision: its loaders ignore the EXIF orientation, so the boxes of a rotated image would miss their objects.
thresholds:
  min_box_side: 1
rules:
  exif-rotated: quarantine
  box-tiny: fix # resizing can round the box to zero size, which the detection models reject
