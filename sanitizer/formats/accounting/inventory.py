"""Subtracts the files that a format reads from the files that are listed, in these SQL relations:

    planned                                                  `plan`, with the label and class columns always present
    listed_files(file_id, directory_index, name, stem, extension, size, path, is_relevant)
    sample_images(directory_index, name, stem, extension)    the listed images that are samples
    unread(directory_index, name, stem, extension, size)     every other file that is neither read nor irrelevant

`extension` is in lower case, and `directory_index` is an index into `Inventory.directories`.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from sanitizer.errors import AccessDeniedError
from sanitizer.formats.accounting.irrelevant import IRRELEVANT_FILE, is_irrelevant_directory
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.dataset import UnreadFiles
from sanitizer.formats.escaping import unescape_name
from sanitizer.formats.pairing import DOCUMENT_SCHEMA
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.source import Source
from sanitizer.storage import paths

MAX_REVISITED_DIRECTORIES = 20
MIN_MATCH_COUNT = 3

DIRECTORY_SCHEMA = pa.schema({"directory_index": pa.int32(), "prefix": pa.string(), "is_relevant": pa.bool_()})
# A format's `plan` has only the columns that the format fills.
CREATE_RELATIONS = """
CREATE VIEW planned AS FROM plan UNION ALL BY NAME
    SELECT NULL::TEXT AS label, NULL::BIGINT AS label_size, NULL::TEXT AS class_name, NULL::BIGINT AS class_number
    WHERE false;
CREATE VIEW listed_files AS
    SELECT file_id, directories.directory_index, name, stem, lower(extension) AS extension, size,
        prefix || name AS path, is_relevant
    FROM files JOIN directories USING (directory_index);
CREATE TABLE read_files AS
    SELECT file_id, false AS is_sample FROM files SEMI JOIN document_names USING (directory_index, name);
INSERT INTO read_files {planned_files};
CREATE VIEW sample_images AS
    SELECT directory_index, name, stem, extension
    FROM listed_files SEMI JOIN (FROM read_files WHERE is_sample) USING (file_id);
CREATE TABLE unread AS
    SELECT directory_index, name, stem, extension, size
    FROM listed_files ANTI JOIN read_files USING (file_id) WHERE is_relevant;
"""
FILES_BY_PATH_QUERY = """
SELECT file_id, is_sample
FROM (SELECT unnest([image, label]) AS path, unnest([true, false]) AS is_sample FROM planned)
JOIN listed_files USING (path)
"""
DROP_RELATIONS = """
DROP VIEW sample_images; DROP VIEW listed_files; DROP TABLE read_files; DROP TABLE unread; DROP TABLE files;
"""
READ_DIRECTORIES_QUERY = "SELECT DISTINCT directory_index FROM files SEMI JOIN read_files USING (file_id)"
UNREAD_COUNTS_QUERY = "SELECT directory_index, extension, count(*), min(name) FROM unread GROUP BY ALL"


class Inventory:
    """Creates the relations above in the database of a catalog, and queries them."""

    def __init__(self, source: Source, catalog: Catalog, plan: SamplePlan) -> None:
        """List the rest of `source` if it is a directory, and create the relations."""
        self.source = source
        self.catalog = catalog
        if not source.is_file and not source.has_braces:
            self._scan_remaining_directories()
        self.directories = list(catalog.directory_indices)
        directory_rows = (
            (index, paths.join(directory, ""), not self._is_irrelevant(directory))
            for index, directory in enumerate(self.directories)
        )
        catalog.load_table("directories", DIRECTORY_SCHEMA, directory_rows)
        document_rows = (
            (catalog.directory_indices.get(paths.get_parent(path)), paths.get_name(path)) for path in catalog.documents
        )
        catalog.load_table("document_names", DOCUMENT_SCHEMA, document_rows)
        plan.samples.create_view("plan")
        planned_files = FILES_BY_PATH_QUERY if plan.read_files is None else plan.read_files.sql_query()
        catalog.db.execute(CREATE_RELATIONS.format(planned_files=planned_files))
        catalog.db.execute("DELETE FROM unread WHERE regexp_full_match(name, ?)", [IRRELEVANT_FILE])

    def query_rows(self, sql: str, *parameters: Any) -> Sequence[Any]:
        return self.catalog.db.execute(sql, parameters).fetchall()

    def query_column(self, sql: str, *parameters: Any) -> list[Any]:
        """Return the values of a query that selects one column."""
        return [value for (value,) in self.query_rows(sql, *parameters)]

    def query_paths(self, sql: str, *parameters: Any) -> list[str]:
        """Return the file paths of a query that selects `directory_index` and `name`."""
        return [self.get_path(index, name) for index, name in self.query_rows(sql, *parameters)]

    def drop_relations(self) -> None:
        """Drop the relations that have a row for each file, including the catalog's `files`."""
        self.catalog.db.execute(DROP_RELATIONS)

    def get_path(self, directory_index: int, name: str) -> str:
        """Return the path of a file whose `name` is escaped, as SQL holds it."""
        return paths.join(self.directories[directory_index], unescape_name(name))

    def get_relative_directory(self, directory_index: int) -> str:
        """Return the path of a directory relative to the source directory."""
        return paths.make_relative(self.directories[directory_index], self.source.directory)

    def get_read_directories(self) -> list[int]:
        """Return the indices of the directories that hold a file which is read."""
        return self.query_column(READ_DIRECTORIES_QUERY)

    def get_read_ancestors(self) -> set[str]:
        """Return the paths of `get_read_directories` and of all directories above them."""
        ancestors: set[str] = set()
        for index in self.get_read_directories():
            directory = self.directories[index]
            while directory not in ancestors:
                ancestors.add(directory)
                directory = paths.get_parent(directory)
        return ancestors

    def count_unread_files(self) -> list[UnreadFiles]:
        """Return an entry for each directory and extension, in descending order of `file_count`."""
        counts = [
            UnreadFiles(
                paths.to_uri(self.get_relative_directory(index) or "."),
                paths.to_uri(unescape_name(extension and f".{extension}")),
                file_count,
                paths.to_uri(unescape_name(name)),
            )
            for index, extension, file_count, name in self.query_rows(UNREAD_COUNTS_QUERY)
        ]
        return sorted(counts, key=lambda entry: (-entry.file_count, entry))

    def _is_irrelevant(self, directory: str) -> bool:
        root = self.source.directory
        return self.source.contains_path(directory) and is_irrelevant_directory(paths.make_relative(directory, root))

    def _scan_remaining_directories(self) -> None:
        """Add the directories that the format did not list to the catalog, without listing any twice.

        The subdirectories of a directory that was listed without recursion come from the cached listings of `source`.
        """
        root = self.source.directory
        shallow_scans = [path for path in self.catalog.get_shallow_scans() if self.source.contains_path(path)]
        subdirectories = []
        for directory in sorted(shallow_scans, key=len)[:MAX_REVISITED_DIRECTORIES]:
            try:
                names = self.source.list_cached(directory).directories
            except AccessDeniedError as error:  # the format needs none of these directories
                self.catalog.denials.append(error)
            else:
                subdirectories += [paths.join(directory, name) for name in names]
        self.catalog.scan_remainder(root, subdirectories, self._is_irrelevant)


def compute_min_matches(image_count: int) -> int:
    """Return how many of `image_count` images unread files must refer to in order to count as their labels."""
    return max(1, min(MIN_MATCH_COUNT, (image_count + 1) // 2))
