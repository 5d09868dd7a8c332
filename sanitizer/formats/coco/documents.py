"""Choosing among the COCO documents of a source. COCO and CVAT write one per task for the same images."""

import re
from typing import get_args

from sanitizer.config.formats import CocoAnnotations
from sanitizer.errors import UsageError
from sanitizer.formats.document_search import find_documents
from sanitizer.formats.documents import peek_text
from sanitizer.formats.messages import join_names
from sanitizer.formats.source import Source
from sanitizer.model import DatasetFinding, Task
from sanitizer.storage import paths

KINDS: tuple[str, ...] = get_args(CocoAnnotations)  # in order of preference
KIND_PREFIX = re.compile(f"({'|'.join(KINDS)})_")
SECTION_START = re.compile(r'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]')


def find_coco_documents(source: Source) -> list[str]:
    return find_documents(source, (".json",), _is_coco_document)


def choose_documents(documents: list[str], requested_kind: str | None, task: Task | None) -> list[str]:
    """Return the `documents` of `requested_kind` or, if it is None, of the first kind that suits `task`.

    The kind is a prefix of the file name. A document without one holds objects, so it suits every task.
    """
    kinds = {path: _get_kind(path, documents) for path in documents}
    if requested_kind:
        if requested_kind not in kinds.values():
            raise UsageError(
                f"coco.annotations is {requested_kind}, but no file is called {requested_kind}_*.json among "
                f"{_join_file_names(documents)}"
            )
        return [path for path in documents if kinds[path] == requested_kind]
    first_choice = ("person_keypoints" if task == "pose" else "instances", None)
    choices = [first_choice, *((kind,) for kind in KINDS)]
    return next(filter(None, ([path for path in documents if kinds[path] in choice] for choice in choices)), [])


def describe_choice(chosen: list[str], skipped: list[str]) -> DatasetFinding:
    """Return the finding that names the documents which were read, and those which were not."""
    kinds = sorted({match[1] for path in skipped if (match := KIND_PREFIX.match(paths.get_name(path)))})
    setting = f", or --set coco.annotations={'|'.join(kinds)}" if kinds else ""
    message = (
        f"The run read {_join_file_names(chosen)}, and not {_join_file_names(skipped)}. "
        f"To check those, pass one as the source{setting}."
    )
    return DatasetFinding("labels-unread", message)


def _get_kind(path: str, documents: list[str]) -> str | None:
    """Return the kind of `path`. `labels_train.json` is CVAT's image tags only if other kinds are among `documents`."""
    match = KIND_PREFIX.match(paths.get_name(path))
    if match and match[1] == "labels":
        sibling_names = {f"{kind}_{match.string[match.end() :]}" for kind in KINDS if kind != "labels"}
        return None if sibling_names.isdisjoint(map(paths.get_name, documents)) else "labels"
    return match[1] if match else None


def _join_file_names(documents: list[str]) -> str:
    return join_names(paths.to_uri(paths.get_name(path)) for path in sorted(documents))


def _is_coco_document(path: str) -> bool:
    prefix = peek_text(path)
    return prefix.lstrip().startswith("{") and bool(SECTION_START.search(prefix)) and '"source-ref"' not in prefix
