from cas.cli.common import Json, Name, report_versions, repository


def run(name: Name, json: Json = False) -> None:
    """Keep the outputs of a ref, or of one version, again. Those already collected rebuild on demand."""
    report_versions("unarchived", name, repository().unarchive(name), json)
