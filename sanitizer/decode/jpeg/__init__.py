"""JPEG validation: header parsing, Huffman scan parsing, and strict libjpeg-turbo for the other coding processes."""
