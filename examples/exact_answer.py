"""A judge that passes an output whose last number is the reference's last number."""

import json
import re
import sys


def last_number(text):
    numbers = re.findall(r"-?\d+(?:\.\d+)?", str(text).replace(",", ""))
    return float(numbers[-1]) if numbers else None


for line in sys.stdin:
    trace = json.loads(line)
    expected = last_number(trace["reference"])
    outcome = "UNKNOWN" if expected is None else "PASS" if last_number(trace["output"]) == expected else "FAIL"
    print(json.dumps({"trace_id": trace["trace_id"], "outcome": outcome}), flush=True)
