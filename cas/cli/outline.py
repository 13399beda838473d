"""A description, arranged for reading."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cas.cli import terminal
from cas.cli.terminal import Outline, short
from cas.datasets.mapping import fields
from cas.datasets.read.places import Place
from cas.graph.names import is_full_id
from cas.provenance.nodes import WATCHERS, caption, key_of
from cas.support.phrases import and_more, counted, first_few

_MOST_ITEMS, _MOST_NODES, _MOST_DEPTH, _MOST_CHARACTERS = 12, 40, 8, 200

Facts = Mapping[str, Any]


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."


def _by(event: Facts) -> str:
    return f"by {event['user']} on {event['host']}, {terminal.when(event['time'])}"


def _counts(counts: Facts) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _versions(versions: Facts) -> str:
    return ", ".join(f"{name} {'/'.join(v) if isinstance(v, list) else v}" for name, v in versions.items())


def _added(event: Facts) -> str:
    return f"from {', '.join(event['files']) or 'a stream'} {_by(event)}" + (
        f": {event['message']}" if event["message"] else ""
    )


def _occurrence(place: Facts) -> str:
    holder = ", ".join(place["versions"]) or short(place["dataset"])
    more = and_more(place["rows"] - 1)
    file = f"{place['file']}, " if place["file"] else ""
    return f"{holder}: {file}{place['unit']} {place['line']}{more}" + (f", added {_by(place)}" if place["user"] else "")


def _remark(remark: Facts, by: str) -> str:
    note = f": {remark['note']}" if remark["note"] else ""
    if "name" in remark:
        return f"{remark['name']}: {'withheld or unknown' if remark['score'] is None else remark['score']}, as recorded"
    return f"{remark['outcome'] or 'withheld'} on criterion {short(remark['criterion'])}, by {by}{note}"


def _build(build: Facts) -> str:
    runtime = {key: value for key, value in build["runtime"].items() if value and isinstance(value, str)}
    if lacking := build["runtime"].get("git_lacks"):
        runtime["git_commit"] = f"{runtime.pop('git_commit')} with uncommitted {first_few(lacking)}"
    runtime = {f"{role} from": address for role, address in build["runtime"].get("downloads", {}).items()} | runtime
    return f"{short(build['build'])} {_by(build)}, in {build['seconds']} s ({_versions(runtime)})"


def _read(note: Facts) -> str:
    state = note["state"]
    return f"{note['sort']} {note['name']}  {short(state) if is_full_id(state) else state}".rstrip()


def _grouped_reads(notes: list[Facts]) -> Facts:
    """What it found comes first. Its libraries take one line, and what was not there a list of its own."""
    libraries = {note["name"]: note["state"] for note in notes if note["sort"] == "distribution"}
    others = [note for note in notes if note["sort"] != "distribution"]
    absent = [note["name"] for note in others if note["state"] == "absent" and note["sort"] == "place"]
    found = [note for note in others if note["state"] not in ("absent", "the system's", "python")]
    found.sort(key=lambda note: note["sort"] not in ("unseen", "address", "hub", "program"))
    return {"libraries": libraries, "reads": found, "looked_for_in_vain": absent}


# One line each, in this order.
_LINES: dict[str, Callable[[Any], str]] = {
    "names": ", ".join,
    "derivation_kind": str,
    "build": str,
    "status": str,
    "erased": lambda erasure: f"{_by(erasure)}: {erasure['reason']}",
    "successor": str,
    "volatile": lambda _: "yes, so it is never reused: a source has no pin, or data was erased from it",
    "watched": lambda by: WATCHERS[by],
    "pile": str,
    "salt": str,
    "ratios": lambda ratios: ",".join(map(str, ratios)),
    "by": str,
    "rows": "{:,}".format,
    "examples": "{:,}".format,
    "size": terminal.size,
    "mapping": lambda mapping: shlex.join(fields.Mapping.from_json(mapping).flags()),
    "locked": _counts,
    "input": _json,
    "reference": _json,
    "output": _json,
    "contexts": _json,
    "model": str,
    "linked_to": caption,
    "tasks": ", ".join,
    "time": str,
    "label_count": str,
    "trace": str,
    "example": str,
    "run": caption,
    "repeat_index": str,
    "place": lambda place: str(Place(**place)),
    "withheld": str,
    "record": _json,
    "command": shlex.join,
    "function": _json,
    "settings": lambda settings: terminal.assignments(settings),
    "metrics": lambda metrics: terminal.assignments(metrics),
    "variables": ", ".join,
    "untracked": ", ".join,
    "filter_by": ", ".join,
    "source_pins": _versions,
    "engines": _versions,
    "libraries": _versions,
    "closure_source_pins": _versions,
    "closure_engines": _versions,
    "predictions": "{:,}".format,
    "fingerprint": str,
    "parameters": "{:,}".format,
    "dtype": str,
    "shape": str,
}

# One line for each item.
_LISTS: dict[str, Callable[[Any], str]] = {
    "saw_erased_data": lambda erasure: f"erased {_by(erasure)}: {erasure['reason']}",
    "added": _added,
    "found_in": _occurrence,
    "piles": lambda pile: f"{pile['pile']} under salt {pile['salt']}",
    "splits": lambda split: (
        f"{split['name']}: {_counts(split['counts'])}"
        + (f", declared as {split['declared']}" if split["declared"] else "")
        + f" ({_by(split)})"
    ),
    "cut_from": caption,
    "imports": lambda file: f"{caption(file)}: {counted(file['traces'], 'trace')}",
    "judged_with": caption,
    "labels": lambda label: _remark(label, label["annotator"]),
    "verdicts": lambda verdict: _remark(verdict, f"judge {short(verdict['judge'])}"),
    "part_of": caption,
    "also_made_by": caption,
    "files": lambda file: f"{file['path']}{'*' * bool(file['executable'])}  {short(file['id'])}",
    "tensors": lambda tensor: f"{tensor['name']}  {tensor['dtype']} {tensor['shape']}  {short(tensor['id'])}",
    "shared_with": lambda model: f"{caption(model)}: {counted(model['tensors'], 'tensor')}",
    "code": lambda file: f"{file['path']}  {short(file['id'])}",
    "reads": _read,
    "looked_for_in_vain": str,
    "outputs": lambda output: f"{output['output']}: {output['kind']} {short(output['id'])}",
    "builds": _build,
    "test_piles_upstream": lambda pile: (
        f"{caption(pile)}" + ("" if pile["kind"] == "pile" else ", which has test rows")
    ),
}


def outline(facts: Facts, everything: bool) -> Outline:
    facts = {**facts, **_grouped_reads(facts.get("reads") or [])}

    def shortened(key: str) -> list[Outline]:
        lines: list[Outline] = [(_LISTS[key](item), []) for item in facts[key][: None if everything else _MOST_ITEMS]]
        more = (facts["file_count"] if key == "files" else len(facts[key])) - len(lines)
        return lines + [(f"and {more:,} more, which --all lists", [])] * bool(more)

    def title(key: str) -> str:
        return key.replace("_", " ")

    present = {key: value for key, value in facts.items() if value or (value == 0 and value is not False)}
    branches: list[Outline] = [(f"{title(k)}: {show(present[k])}", []) for k, show in _LINES.items() if k in present]
    branches += [(title(k), shortened(k)) for k in _LISTS if k in present]
    for direction in ("upstream", "downstream"):
        if len(facts[direction]) > 1:
            branches.append(_graph(direction, facts[direction], everything))
    kept = facts["kept_by"]
    branches.append((f"kept by: {kept['root'] if kept else 'nothing'}", []))
    return f"{facts['kind']} {facts['id']}", branches


def commit_outline(facts: Facts) -> Outline:
    def tracked(entry: Facts) -> str:
        rows = [] if entry["rows"] is None else [counted(entry["rows"], "row")]
        known = [
            short(entry["id"]),
            *rows,
            terminal.size(entry["size"]),
            *([] if entry["stored"] else ["not stored here"]),
        ]
        return f"{entry['path']}: {entry['name'] or entry['ref']} ({', '.join(known)})"

    lists = {"tracked": list(map(tracked, facts["tracked"])), "built at it": list(map(caption, facts["built"]))}
    branches: list[Outline] = [(title, [(line, []) for line in lines]) for title, lines in lists.items() if lines]
    return f"commit {facts['id']}", [(f"subject: {facts['subject']}", []), *(branches or [("it tracks nothing", [])])]


def _graph(direction: str, nodes: list[Facts], everything: bool) -> Outline:
    """The nearest nodes as a tree, each once. All of a large graph would be too deep for one, so it is a list."""
    by_id = {key_of(node): node for node in nodes}
    over = "over " * any(key_of(edge) not in by_id for node in nodes for edge in node["edges"])
    heading = f"{direction}: {over}{counted(len(nodes) - 1, 'object')}"
    if everything and (len(nodes) > _MOST_NODES or nodes[-1]["distance"] > _MOST_DEPTH):
        arrow = "<-" if direction == "upstream" else "->"
        edges = (", ".join(f"{e['role']}={short(key_of(e))}" for e in node["edges"]) for node in nodes)
        return heading, [
            (f"{caption(n)} {arrow} {e}" if e else caption(n), []) for n, e in zip(nodes, edges, strict=True)
        ]
    near = {key_of(node) for node in nodes[:_MOST_NODES] if node["distance"] <= _MOST_DEPTH}
    shown = {key_of(nodes[0])}

    def below(node: Facts) -> Iterator[Outline]:
        for edge in (edge for edge in node["edges"] if key_of(edge) in near):
            other = by_id[key_of(edge)]
            if key_of(other) in shown or other["distance"] <= node["distance"]:
                yield f"{edge['role']}: {caption(other)} (shown elsewhere)", []
            else:
                shown.add(key_of(other))
                yield f"{edge['role']}: {caption(other)}", list(below(other))

    branches = list(below(nodes[0]))
    if len(near) < len(nodes):
        branches.append((f"and {over}{len(nodes) - len(near):,} more, which --all lists", []))
    return heading, branches
