"""Every Python of a step imports this as it starts. It starts the watching, and makes way for the user's own."""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if folder != _here]

if sys.hexversion >= 0x03080000 and "_cas_agent" not in sys.modules:
    _agent = sys.modules["_cas_agent"] = type(sys)("_cas_agent")
    _agent.__path__ = [os.path.dirname(_here)]
    __import__("_cas_agent.python").python.start()

_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
