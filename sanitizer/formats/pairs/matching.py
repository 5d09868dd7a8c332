"""Building the sample plan of the `pairs` format: inputs match targets by stem, or else by stem without affixes."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from sanitizer.formats.catalog import Catalog, get_prefixes
from sanitizer.formats.pairs.cityscapes import IMAGE_SUFFIX, RENDERING_SUFFIX
from sanitizer.formats.pairs.directories import AFFIX_SUBSTITUTIONS, MASK_SUFFIX, PairDirectories
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.splits import find_split_name
from sanitizer.storage import paths

DIRECTORY_ROLE_SCHEMA = pa.schema(
    {
        "directory_index": pa.int32(),
        "is_input": pa.bool_(),
        "stem_pattern": pa.string(),  # selects the files that have this role
        "is_pattern_negated": pa.bool_(),
        "split": pa.string(),
        "input_directory": pa.string(),  # equal for an input directory and its target directory
        "counterpart_key_prefix": pa.string(),
    }
)
CREATE_PAIR_FILES = """
CREATE TABLE pair_files AS
    SELECT is_input, split, input_directory, stem, path_prefix || name AS path, key_prefix || name AS key, size,
        version, counterpart_key_prefix, {base_stem} AS base_stem
    FROM files JOIN directory_roles USING (directory_index) JOIN prefixes USING (directory_index)
    WHERE is_image(extension) AND (is_input OR size NOT NULL)
        AND regexp_matches(stem, stem_pattern) <> is_pattern_negated
        AND (NOT contains(stem, '_gt') OR regexp_extract(stem, ?, 1) IN ('', ?));  -- one of Cityscapes' renderings
"""
CREATE_MATCHES = """
CREATE TABLE matches AS
    WITH inputs AS (FROM pair_files WHERE is_input),
    targets AS (FROM pair_files WHERE NOT is_input),
    exact AS (
        SELECT inputs.path AS input, targets.path AS target FROM inputs JOIN targets USING (input_directory, stem))
    FROM exact UNION ALL
    SELECT inputs.path, targets.path
    FROM (FROM inputs ANTI JOIN exact ON input = path) AS inputs
    JOIN (FROM targets ANTI JOIN exact ON target = path) AS targets USING (input_directory, base_stem);
"""
SELECT_SAMPLES = """
WITH by_input AS (SELECT input, min(target) AS target, max(target) AS last_target FROM matches GROUP BY input),
by_target AS (SELECT target, min(input) AS first_input, max(input) AS last_input FROM matches GROUP BY target)
SELECT inputs.key, inputs.split, inputs.path AS image, inputs.size AS image_size, inputs.version AS image_version,
    targets.path AS label, targets.size AS label_size, targets.version AS label_version,
    CASE WHEN targets.path IS NULL THEN inputs.counterpart_key_prefix || inputs.stem || '.*' END AS label_expected,
    conflicting.key AS label_rival
FROM pair_files inputs LEFT JOIN by_input ON input = inputs.path LEFT JOIN by_target USING (target)
LEFT JOIN pair_files targets ON targets.path = by_input.target
LEFT JOIN pair_files conflicting ON conflicting.path = coalesce(
    nullif(last_target, by_input.target), nullif(first_input, input), nullif(last_input, input))
WHERE inputs.is_input
UNION ALL BY NAME
SELECT key, split, path AS label, size AS label_size, version AS label_version
FROM pair_files ANTI JOIN matches ON target = path WHERE NOT is_input
"""


def match_pairs(
    catalog: Catalog, pairs: Sequence[PairDirectories], root: str, suffix: str | None, rendering: str
) -> SamplePlan:
    """Match the files of `pairs`, which `catalog` has scanned. Keys are relative to `root`.

    `suffix` replaces the conventional affixes. `rendering` is from `cityscapes.choose_rendering`.
    """
    roles = [row for pair in pairs for row in _generate_directory_roles(catalog, pair, root)]
    catalog.load_table("directory_roles", DIRECTORY_ROLE_SCHEMA, roles)
    catalog.load_prefixes(root)
    substitutions = [(f"{re.escape(suffix)}$|{IMAGE_SUFFIX}", "")] if suffix else AFFIX_SUBSTITUTIONS
    base_stem = "stem"
    parameters: list[str] = []
    for substitution in substitutions:
        base_stem = f"regexp_replace({base_stem}, ?, ?)"
        parameters += substitution
    catalog.db.execute(CREATE_PAIR_FILES.format(base_stem=base_stem), [*parameters, RENDERING_SUFFIX, rendering])
    catalog.db.execute(CREATE_MATCHES)
    return SamplePlan(catalog.db.sql(SELECT_SAMPLES))


def _generate_directory_roles(catalog: Catalog, pair: PairDirectories, root: str) -> Iterator[tuple[object, ...]]:
    """Yield a row of `DIRECTORY_ROLE_SCHEMA` for each directory of the two trees of `pair`."""
    is_same_tree = pair.inputs == pair.targets
    stem_pattern = MASK_SUFFIX if is_same_tree else ""
    for is_input, tree, counterpart in ((True, pair.inputs, pair.targets), (False, pair.targets, pair.inputs)):
        is_pattern_negated = is_same_tree and is_input  # beside masks, the inputs are the files without a mask suffix
        for directory in catalog.get_scanned_tree(tree):
            if len(counterpart) > len(tree) and paths.is_within(directory, counterpart):
                continue  # the other tree is nested in this one
            subpath = directory[len(tree) :]
            input_directory = pair.inputs + subpath
            split = find_split_name(paths.make_relative(input_directory, root).replace("_", "/"))
            _, counterpart_key_prefix = get_prefixes(counterpart + subpath, root)
            index = catalog.register_directory(directory)
            yield index, is_input, stem_pattern, is_pattern_negated, split, input_directory, counterpart_key_prefix
