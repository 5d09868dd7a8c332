"""The kinds of rule. A rule is a check function with a name, a default action and user documentation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

from sanitizer.analysis.comparison import ComparisonContext
from sanitizer.analysis.context import DatasetContext
from sanitizer.model import Action, DatasetFinding
from sanitizer.rules.batch import Batch
from sanitizer.rules.findings import GroupFindings, SampleFindings

SampleCheck = Callable[[Batch], Iterable[SampleFindings]]
GroupCheck = Callable[[ComparisonContext], Iterable[GroupFindings | DatasetFinding]]
DatasetCheck = Callable[[DatasetContext], Iterable[DatasetFinding]]


class Fix(Enum):
    """The effect of the action `fix`. Each value is its user documentation."""

    DROP_BOX = "drops the box"
    CLIP_BOX = "clips the box to its image"
    KEEP_PARSED = "keeps the sample with the part of its label that could be parsed"


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The fields that all rules have. The three texts are shown by `sanitizer rules`, the report and docs/rules.md."""

    name: str
    default: Action
    description: str
    """What the rule detects."""
    impact: str
    """How that affects training."""
    remediation: str
    """How to correct the dataset."""
    fix: Fix | None = None
    can_quarantine: bool = True

    @property
    def actions(self) -> tuple[Action, ...]:
        """The values that the setting `rules.NAME` accepts."""
        if not self.can_quarantine:
            return ("warn", "ignore")
        return ("quarantine", "fix", "warn", "ignore") if self.fix else ("quarantine", "warn", "ignore")


@dataclass(frozen=True, kw_only=True)
class SampleRule(Rule):
    """A rule that checks each sample on its own. It runs in workers, and does not see other rules' findings."""

    check: SampleCheck


@dataclass(frozen=True, kw_only=True)
class GroupRule(Rule):
    """A rule that compares samples with each other. It runs on the driver, on what the workers' searches find."""

    check: GroupCheck
    depends_on_quarantine: bool
    """Whether the result depends on the samples that earlier group rules quarantined.

    Such rules choose which duplicate to keep. They run after the other group rules, so that none of those quarantines
    the chosen sample, and among themselves in the order of definition.
    """


@dataclass(frozen=True, kw_only=True)
class DatasetRule(Rule):
    """A rule about the dataset or a split, not about samples. It runs on the driver."""

    check: DatasetCheck
    default: Action = "warn"
    can_quarantine: bool = False
    is_per_source: bool = False
    """Whether `check` is called with the context of each source, instead of that of the run."""
