"""Validating encoded images and computing their `ImageFacts`.

A worker uses `router`, `sandbox` and `slots`. The decoders run only in its disposable child process or in a GPU
service. A "loader" is a library with which training code decodes images: OpenCV or Pillow.
"""
