"""A description's graph as a Mermaid flowchart, with data flowing downward."""

from typing import Any

from cas.provenance.nodes import caption


def _quoted(text: str) -> str:
    """Mermaid reads quotes, backticks, HTML and `#` in a label, so all but plain characters become entities."""
    return '"' + "".join(c if c.isalnum() or c in " ./_-()" else f"#{ord(c)};" for c in text) + '"'


def mermaid(description: dict[str, Any]) -> str:
    nodes = {node["id"]: node for node in description["upstream"] + description["downstream"]}
    keys = {id: f"n{index}" for index, id in enumerate(nodes)}
    arrows = {(e["id"], node["id"]): e["role"] for node in description["upstream"] for e in node["edges"]}
    arrows |= {(node["id"], e["id"]): e["role"] for node in description["downstream"] for e in node["edges"]}
    lines = [f"{keys[id]}[{_quoted(caption(node))}]" for id, node in nodes.items()]
    lines += [f"{keys[start]} -->|{_quoted(role)}| {keys[end]}" for (start, end), role in arrows.items()]
    lines.append(f"style {keys[description['id']]} stroke-width:3px")
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in lines)
