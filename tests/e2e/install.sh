#!/usr/bin/env bash
# Installs cas outside the checkout, with no extras, and runs its main job: from a wheel with the lowest dependencies
# that it declares, and from a git URL with the newest. Arguments are the Pythons for each; both default to python3.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset CAS_DIR PYTHONPATH

main_job() (
    bin=$work/$1/bin
    mkdir "$1-job" && cd "$1-job" && cp "$project"/examples/* .
    PATH=$bin:$PATH
    cas add questions.jsonl && cas split questions
    cas export questions | cmp - questions.jsonl
    cas derive --kind count --in rows=questions:train --out n.txt -- sh -c 'wc -l <{rows} >n.txt'
    cas audit count --against questions:test
    cas remote add origin shared && cas push && cas clone shared copy
    cas -C copy describe count | grep questions:train
    cas gc --delete && cas fsck
    cas help split | grep EXAMPLES
    test -f "$bin/../share/man/man1/cas-split.1"
    (cas export questions -o q.parquet 2>&1 || true) | grep -F '[parquet]'
    (cas clone s3://bucket/prefix 2>&1 || true) | grep -F '[s3]'
)

"${1:-python3}" -m venv wheel
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist "$project"
wheel/bin/python "$project/tests/e2e/lowest.py" >lowest.txt
wheel/bin/pip install --quiet --constraint lowest.txt dist/*.whl
main_job wheel >log 2>&1 || { cat log; exit 1; }

"${2:-python3}" -m venv git
git/bin/pip install --quiet "git+file://$project"
main_job git >log 2>&1 || { cat log; exit 1; }
echo "cas installs and runs, from a wheel and from git"
