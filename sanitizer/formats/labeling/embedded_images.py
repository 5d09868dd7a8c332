"""Makes samples of the LabelMe files that hold their image and have no image file."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from sanitizer.codecs import CODECS, detect_codec
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.documents import MAX_RECORD_LENGTH
from sanitizer.formats.escaping import unescape_name
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.storage import get_store, paths
from sanitizer.storage.embedded import MEMBER_PREFIX, extract_image

SCHEMA = pa.schema({"document": pa.string(), "member": pa.string(), "member_size": pa.int64()})
SELECT_SAMPLES = """
SELECT * EXCLUDE (document, member, member_size) REPLACE (
    key || coalesce(member, '') AS key, coalesce(image, label || member) AS image,
    coalesce(image_size, member_size) AS image_size,
    CASE WHEN member IS NULL THEN image_version ELSE label_size || ':' || label_version END AS image_version)
FROM ({samples}) LEFT JOIN embedded_images ON document = label
"""


def add_embedded_images(plan: SamplePlan, catalog: Catalog) -> SamplePlan:
    """Return `plan` with an image for each orphan that has `imageData`. Only its file can tell the image's size."""
    orphans = plan.samples.filter(f"image IS NULL AND label_size <= {MAX_RECORD_LENGTH}").select("label").distinct()
    documents = orphans.to_arrow_table()["label"]
    if not len(documents):
        return plan
    catalog.load_table("embedded_images", SCHEMA, _read_members(documents))
    return replace(plan, samples=catalog.db.sql(SELECT_SAMPLES.format(samples=plan.samples.sql_query())))


def _read_members(documents: pa.ChunkedArray) -> Iterator[tuple[str, str, int]]:
    for document in map(pa.StringScalar.as_py, documents):
        path = unescape_name(document)
        if image := extract_image(get_store(path).read(path, MAX_RECORD_LENGTH)):
            extension = CODECS[detect_codec(image) or "jpeg"].extensions[0]
            yield document, f"{MEMBER_PREFIX}{paths.get_stem(document)}.{extension}", len(image)
