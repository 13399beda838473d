"""The types of what the API gives. `cas` has each of them too, as in `cas.Added`."""

from cas.access.intake import Added
from cas.access.reading import Rows
from cas.auditing.report import Audit
from cas.curation.card import Card
from cas.curation.grep import Matches
from cas.curation.show import Shown
from cas.curation.steps import Curated
from cas.derivations.predictions import Prediction
from cas.derivations.sources import Pin
from cas.derivations.step import Derived, Workspace
from cas.erasing.report import Erased
from cas.evaluation.cases import Case
from cas.evaluation.compare import Comparison
from cas.evaluation.judging import Judged
from cas.evaluation.labels import Labelled
from cas.evaluation.remarks import Pair
from cas.evaluation.scores import Score, Scored
from cas.files.models import Tensor
from cas.fsck.checker import FsckReport
from cas.gc.report import GcReport
from cas.gc.usage import Usage
from cas.graph.names import Result
from cas.graph.owners import Note
from cas.graph.refs import Version
from cas.operations.diff import Change, Difference
from cas.operations.ls_tree import TreeEntry
from cas.operations.plumbing import Counts, ObjectData
from cas.project.checkout import CheckedOut
from cas.project.commits import PathChange
from cas.project.consent import Proposal
from cas.project.replay import Replayed
from cas.project.repro import Reproduced
from cas.project.status import Status
from cas.project.tracking import Tracked
from cas.provenance.describe import Description
from cas.remotes.config import Remote
from cas.remotes.exchange import Exchanged
from cas.splits.access_log import Access
from cas.splits.report import SplitReport

__all__ = [
    "Access",
    "Added",
    "Audit",
    "Card",
    "Case",
    "Change",
    "CheckedOut",
    "Comparison",
    "Counts",
    "Curated",
    "Derived",
    "Description",
    "Difference",
    "Erased",
    "Exchanged",
    "FsckReport",
    "GcReport",
    "Judged",
    "Labelled",
    "Matches",
    "Note",
    "ObjectData",
    "Pair",
    "PathChange",
    "Pin",
    "Prediction",
    "Proposal",
    "Remote",
    "Replayed",
    "Reproduced",
    "Result",
    "Rows",
    "Score",
    "Scored",
    "Shown",
    "SplitReport",
    "Status",
    "Tensor",
    "Tracked",
    "TreeEntry",
    "Usage",
    "Version",
    "Workspace",
]
