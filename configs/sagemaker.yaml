# SageMaker's built-in object detection: three-channel JPEG or PNG, and class ids from 0.
thresholds:
  max_boxes: 69 # (label_width - 2) / 5, where label_width defaults to 350
trainer:
  codecs: [jpeg, png]
  channels: [3]
  consecutive_classes: true
rules:
  too-many-boxes: quarantine
