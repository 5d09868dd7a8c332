# Darknet (AlexeyAB and hank-ai): silently truncates a label to 200 boxes, and one fork stops on a missing label.
thresholds:
  max_boxes: 200 # `max=` in the cfg
trainer:
  codecs: [jpeg, png, bmp, pnm, tiff]
  extensions: [jpg, jpeg, png, bmp, ppm, tiff] # Darknet finds the label only for these
  mixed_case_extensions: false
  max_path_bytes: 160
  unsafe_characters: " \t\n!\"#$&'()*;<>?[\\]`{|}"
  consecutive_classes: true
rules:
  label-missing: quarantine
  too-many-boxes: quarantine
