"""TFRecord files of `tf.train.Example`."""

from sanitizer.formats.tfrecord.reader import FORMAT

__all__ = ["FORMAT"]
