"""A 64-bit digest of each sample's label as parsed, computed by column. It detects that a reviewed label has changed.

`decisions.csv` stores these digests. A null field contributes nothing, so adding a field changes none.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from sanitizer.arrays import HashArray, mix_bits, to_bool_array
from sanitizer.arrow import get_list_indices

LABEL_COLUMNS = (
    *("annotations", "label_problems", "declared_width", "declared_height", "caption", "other_captions"),
    *("class_name", "class_number", "class_names", "class_numbers"),
)
# A record's number, which messages quote, changes when another sample's records are inserted into the document.
EXCLUDED_FIELDS = ("line", "message")
DIGEST_LENGTH = 16


def compute_annotation_digests(facts: pa.Table) -> pa.Array:
    """Return a hexadecimal digest for each row of the `FACTS` table `facts`. It is never null."""
    columns = {name: facts[name] for name in LABEL_COLUMNS}
    columns["target"] = pc.struct_field(facts["target"], "digest")
    labels = pa.StructArray.from_arrays([column.combine_chunks() for column in columns.values()], list(columns))
    text = pa.py_buffer(_hash_values(labels).astype(">u8").tobytes().hex().encode())
    return pa.Array.from_buffers(pa.binary(DIGEST_LENGTH), len(facts), [None, text]).cast(pa.string())


def _hash_values(values: pa.Array) -> HashArray:
    """Return a hash of each of `values`, which may be nested; 0 for null."""
    hashes = np.zeros(len(values), np.uint64)
    if pa.types.is_struct(values.type):
        for field, child in zip(values.type, values.flatten(), strict=True):
            if field.name not in EXCLUDED_FIELDS and child.null_count < len(child):
                hashes += _hash_values(child) * np.uint64(xxhash.xxh3_64_intdigest(field.name.encode()) | 1)
    elif pa.types.is_list(values.type):
        parent_indices, positions = get_list_indices(values)
        np.add.at(hashes, parent_indices, mix_bits(_hash_values(values.flatten()) + positions.view(np.uint64)))
    elif pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        encoded = values.fill_null("").cast(pa.large_binary()).dictionary_encode()
        distinct_hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, encoded.dictionary.to_pylist()), np.uint64)
        hashes = distinct_hashes[encoded.indices.to_numpy()]
    else:
        hashes = values.cast(pa.float64(), safe=False).fill_null(0).to_numpy().view(np.uint64)
    hashes = mix_bits(hashes)
    return hashes * to_bool_array(values.is_valid()) if values.null_count else hashes
