# Keeps only samples that need no fix and that every loader reads the same way.
decode: full
rules:
  image-nonconforming: quarantine
  wrong-extension: quarantine
  exif-rotated: quarantine
  exif-invalid: quarantine
  unusual-mode: quarantine
  label-missing: quarantine
  label-nonstandard: quarantine
  shape-unsupported: quarantine
  box-clipped: quarantine
  box-duplicate: quarantine
  box-tiny: quarantine
  box-overlap: quarantine
  too-many-boxes: quarantine
  size-missing: quarantine
  id-duplicate: quarantine
