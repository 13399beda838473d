"""Says where an interpreter would find top-level modules. It runs there, as a script, on any Python 3.

It answers each line of JSON on stdin with one on stdout, and imports nothing of the user's.
"""

import sys

if __name__ == "__main__":
    sys.path[:] = [folder for folder in sys.path if folder != __file__.rpartition("/")[0]]

import json
import os
from importlib.machinery import PathFinder


def locate(name, first):  # type: ignore[no-untyped-def]
    """[file, package folders], or None for the standard library and for what is not there."""
    if name in sys.builtin_module_names:
        return None
    for finder in sys.meta_path:
        spec = finder.find_spec(name, [*first, *sys.path] if finder is PathFinder else None)
        if spec is not None:
            file = spec.origin if spec.has_location else None
            folders = list(spec.submodule_search_locations or [])
            library = os.path.dirname(os.__file__) + os.sep
            place = file or "".join(folders[:1])
            standard = not place or (place.startswith(library) and "-packages" not in place[len(library) :])
            return None if standard else [file, folders]
    return None


if __name__ == "__main__":
    print(json.dumps({"path": sys.path, "version": sys.version.split()[0], "executable": sys.executable}), flush=True)
    for line in sys.stdin:
        print(json.dumps(locate(*json.loads(line))), flush=True)  # type: ignore[no-untyped-call]
