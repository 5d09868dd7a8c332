"""Making the mask files that a document names, as COCO panoptic and SageMaker do, the labels of its samples."""

from dataclasses import replace

import pyarrow as pa

from sanitizer.formats.annotation_index import AnnotationIndex
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.formats.sample_plan import SamplePlan

MASK_SCHEMA = pa.schema(
    {"document_index": pa.int32(), "image_id": pa.string(), "directory_index": pa.int32(), "name": pa.string()}
)
# A relocated path may resolve to the image itself, which is no mask.
CREATE_SAMPLES = """
CREATE TABLE masked_samples AS
    WITH masks AS (
        SELECT sample_id, count(*) AS mask_count,
            min({'path': path_prefix || name, 'key': key_prefix || name, 'size': size, 'version': version}) AS mask
        FROM mask_entries JOIN links USING (document_index, image_id) JOIN prefixes USING (directory_index)
        LEFT JOIN files USING (directory_index, name) GROUP BY sample_id)
    SELECT * EXCLUDE (mask, mask_count, has_mask) REPLACE (
        CASE WHEN has_mask THEN mask.path WHEN image IS NULL THEN label END AS label,
        CASE WHEN has_mask THEN mask.size END AS label_size,
        CASE WHEN has_mask THEN mask.version END AS label_version,
        CASE WHEN NOT has_mask THEN coalesce(mask.key, label_expected, 'a valid entry for its mask in ' || label)
            END AS label_expected,
        coalesce(label_rival, CASE WHEN mask_count > 1 THEN key END) AS label_rival),
        label_version AS records_version
    FROM (
        SELECT *, mask.size NOT NULL AND mask.path IS DISTINCT FROM image AS has_mask
        FROM unmasked_samples LEFT JOIN masks USING (sample_id))
"""


class MaskReferences:
    """Collects the mask of each image id of `index`."""

    def __init__(self, index: AnnotationIndex, catalog: Catalog) -> None:
        self._index = index
        catalog.load_table("mask_entries", MASK_SCHEMA, [])

    def add_masks(self, image_ids: pa.Array, raw_paths: pa.Array, resolver: PathResolver) -> None:
        """Add masks of the current document of the index. `raw_paths` are in the form of `escape_raw_path`."""
        if len(image_ids):
            columns = self._index.locate_files(image_ids, raw_paths, resolver)
            self._index.insert_rows("mask_entries", MASK_SCHEMA, columns)

    def attach_masks(self, plan: SamplePlan) -> SamplePlan:
        """Return `plan`, which is from the index, with masks as its labels. A sample without one lacks its label."""
        plan.samples.create_view("unmasked_samples")
        self._index.db.execute(CREATE_SAMPLES)
        return replace(plan, samples=self._index.db.sql("FROM masked_samples"))
