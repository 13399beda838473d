from cas.cli import terminal
from cas.cli.common import Json, Name, report_versions, repository
from cas.errors import command


def run(name: Name, json: Json = False) -> None:
    """Release a ref or one version, even data that cannot be rebuilt. gc takes it after the grace period."""
    versions = repository().rm(name)
    report_versions("removed", name, versions, json)
    terminal.say(f"until gc takes it, this brings it back: {command('update-ref', versions[0].name, versions[0].id)}")
