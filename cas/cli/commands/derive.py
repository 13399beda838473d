"""The step's id covers its inputs, settings, code, source pins and engine versions. If this store or a remote holds
a build of that id, and all else that the build read is unchanged, its outputs are copied here and nothing runs.

The command runs with no shell, in a folder that holds only its inputs and code, and sees only runtime variables and
those that are named. Code is --code, every word that names a file here, and the local modules that Python code
imports. Hidden files, and those that git ignores, need --code. cas watches what else each process reads.

A step that connects to a server is built every time, unless it has a --source or --ignore-network. One that fails or
is killed keeps its folder, for --resume.

$ cas derive --kind sample --in rows=questions:train --set n=5 --out few.jsonl -- sh -c 'head -{n} {rows} >few.jsonl'
"""

from collections import defaultdict
from typing import Annotated

import typer

from cas.cli import common, terminal
from cas.cli.common import (
    GroupField,
    InputFields,
    Json,
    Message,
    Overwrite,
    Purpose,
    ReferenceField,
    Salt,
    TagFields,
    pairs,
    remote_option,
)
from cas.derivations.step import Policy
from cas.errors import UsageError

Words = list[str] | None


def _option(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Run with no shell.")],
    outputs: Annotated[Words, _option("--out", "PATH", "A file or folder that it writes. Repeatable.")] = None,
    metrics: Annotated[Words, _option("--metrics", "FILE", "A JSON file of numbers that it writes.")] = None,
    kind: Annotated[str, _option("--kind", "KIND", "Such as cohort, features or model.")] = "step",
    name: Annotated[str | None, _option("--name", "REF", "The ref; by default the kind.")] = None,
    inputs: Annotated[Words, _option("--in", "ROLE=NAME", "An object, path or `hf://`; `{ROLE}` is its path.")] = None,
    filters: Annotated[Words, _option("--filter-by", "ROLE=NAME", "An input that only says what to drop.")] = None,
    formats: Annotated[Words, _option("--format", "ROLE=FORMAT", "Give those rows as csv, tsv or parquet.")] = None,
    settings: Annotated[Words, _option("--set", "KEY=VALUE", "A setting; `{KEY}` becomes its value.")] = None,
    sources: Annotated[Words, _option("--source", "NAME", "Data that it reads from elsewhere.")] = None,
    facts: Annotated[Words, _option("--fingerprint", "SOURCE:KEY=VALUE", "Warn if the pin says otherwise.")] = None,
    engines: Annotated[Words, _option("--engine", "DIST", "A distribution whose version matters.")] = None,
    code: Annotated[Words, _option("--code", "PATH", "More files that it needs.")] = None,
    untracked: Annotated[Words, _option("--untracked", "PATH", "A path that it may use, unhashed.")] = None,
    env: Annotated[Words, _option("--env", "VAR", "Pass a variable, and hash it.")] = None,
    secrets: Annotated[Words, _option("--secret", "VAR", "Pass a variable, and never store it.")] = None,
    base: common.Base = None,
    force: common.Force = False,
    policy: Annotated[Policy, typer.Option(help="`logical` reuses a build with other engine versions.")] = "exact",
    resume: Annotated[bool, typer.Option("--resume", help="Go on in the folder of an unfinished build.")] = False,
    ignore_network: Annotated[
        bool, typer.Option("--ignore-network", help="Its connections only report, as to a metrics server.")
    ] = False,
    overwrite: Overwrite = False,
    remote: Annotated[str | None, remote_option("Look for a build only on this remote.")] = None,
    no_remote: Annotated[bool, typer.Option("--no-remote", help="Look for a build on no remote.")] = False,
    input: InputFields = None,
    reference: ReferenceField = None,
    group: GroupField = None,
    tags: TagFields = None,
    salt: Salt = None,
    purpose: Purpose = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Run a step in a fresh folder, or take its outputs from the store."""
    fingerprints: dict[str, dict[str, str]] = defaultdict(dict)
    for fact, value in pairs("--fingerprint", facts).items():
        source, _, key = fact.rpartition(":")
        if not source:
            raise UsageError("--fingerprint takes SOURCE:KEY=VALUE", "--fingerprint events:rows=1200")
        fingerprints[source][key] = value
    fields = {"input": input, "reference": reference, "group": group, "tags": tags}
    derived = common.repository().derive(
        command,
        kind=kind,
        outputs=outputs or (),
        metrics=metrics or (),
        name=name,
        message=message,
        inputs=pairs("--in", inputs),
        filter_by=pairs("--filter-by", filters),
        formats=pairs("--format", formats),
        config=pairs("--set", settings),
        sources=sources or (),
        fingerprints=fingerprints,
        engines=engines or (),
        code=code or (),
        untracked=untracked or (),
        env=env or (),
        secrets=secrets or (),
        fields={flag: value for flag, value in fields.items() if value},
        base=base,
        force=force,
        resume=resume,
        ignore_network=ignore_network,
        policy=policy,
        salt=salt,
        purpose=purpose,
        overwrite=overwrite,
        remote=not no_remote and (remote or True),
        environment=common.environment(),
    )
    source = f" from {derived.remote}" if derived.remote else ""
    terminal.say(f"{derived.ref}: {'reused' if derived.hit else 'built'} {', '.join(derived.outputs)}{source}")
    if json:
        terminal.show_json(derived)
    else:
        terminal.show(derived.id)
