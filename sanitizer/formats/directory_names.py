"""The conventional names of the directories that hold annotations."""

import re

_ANNOTATION_NAMES = "annotations?|labels|manifests"
# Searched for documents. SageMaker Ground Truth writes its manifests to `output`.
DOCUMENT_DIRECTORY = re.compile(f"(?i){_ANNOTATION_NAMES}|manifest|output|flickr8k_text")
# Implies that a dataset has labels of some kind.
LABEL_DIRECTORY = re.compile(f"(?i){_ANNOTATION_NAMES}|masks")
# The spellings of COCO and VOC, for probing a directory without listing it.
ANNOTATION_DIRECTORIES = ("annotations", "Annotations")
