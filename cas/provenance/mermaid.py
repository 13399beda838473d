"""A description's graph as a Mermaid flowchart, with data flowing downward."""

from collections.abc import Mapping
from typing import Any

from cas.provenance.nodes import caption, key_of


def _quoted(text: str) -> str:
    """Mermaid reads quotes, backticks, HTML and `#` in a label, so all but plain characters become entities."""
    return '"' + "".join(c if c.isalnum() or c in " ./_-()" else f"#{ord(c)};" for c in text) + '"'


def mermaid(description: Mapping[str, Any]) -> str:
    upstream, downstream = description["upstream"], description["downstream"]
    nodes = {key_of(node): node for node in downstream + upstream}
    keys = {key: f"n{index}" for index, key in enumerate(dict.fromkeys(map(key_of, upstream + downstream)))}
    arrows = {(key_of(e), key_of(node)): e["role"] for node in upstream for e in node["edges"]}
    arrows |= {(key_of(node), key_of(e)): e["role"] for node in downstream for e in node["edges"]}
    lines = [f"{name}[{_quoted(caption(nodes[key]))}]" for key, name in keys.items()]
    lines += [f"{keys[start]} -->|{_quoted(role)}| {keys[end]}" for (start, end), role in arrows.items()]
    lines.append("style n0 stroke-width:3px")
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in lines)
