"""Every kind of record, by name."""

import json

from cas.errors import BadInputError, UsageError
from cas.records import data, derivation, evaluation, files
from cas.records.base import Record

RECORDS: dict[str, type[Record]] = {
    model.object_kind: model
    for model in (
        data.ExampleRecord,
        data.DatasetRecord,
        data.SplitSetRecord,
        data.PileRecord,
        data.StreamRecord,
        files.BlobRecord,
        files.TreeRecord,
        files.TensorRecord,
        files.ModelRecord,
        derivation.DerivationRecord,
        evaluation.RunRecord,
        evaluation.TraceRecord,
        evaluation.CriterionRecord,
        evaluation.LabelRecord,
        evaluation.JudgeRecord,
        evaluation.JudgeWrapperRecord,
    )
}


def parse_record(kind: str, text: bytes) -> Record:
    """The record whose id hashes this JSON, in any spelling."""
    if kind not in RECORDS:
        raise UsageError(f"there is no kind {kind!r}", f"use one of: {', '.join(RECORDS)}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"the {kind} record is not JSON: {error}") from None
    return RECORDS[kind].from_hashed(value)
