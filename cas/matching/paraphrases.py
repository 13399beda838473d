"""Whether two texts mean the same, by a small embedding model. It is too slow to search with, so it only confirms."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.errors import CasError, missing_extra

MODEL, MODEL_VARIABLE = "Xenova/all-MiniLM-L6-v2", "CAS_PARAPHRASE_MODEL"
LEAST_WORD_SCORE, LEAST_COSINE = 0.3, 0.85
_FILES = "onnx/model_quantized.onnx", "tokenizer.json"
_TRUNCATION = {"max_length": 256, "direction": "Right", "strategy": "LongestFirst", "stride": 0}


class Embedder:
    """The model comes from the Hub, or from the repository or folder that `MODEL_VARIABLE` names."""

    def __init__(self) -> None:
        try:
            import huggingface_hub
            import onnxruntime
            import tokenizers
        except ImportError:
            raise missing_extra("Paraphrase", "paraphrases") from None
        self.name = os.environ.get(MODEL_VARIABLE) or MODEL
        try:
            is_folder = os.path.isdir(self.name)
            model, words = (
                f"{self.name}/{f}" if is_folder else huggingface_hub.hf_hub_download(self.name, f) for f in _FILES
            )
            self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
            settings = json.loads(Path(words).read_bytes()) | {"padding": None, "truncation": _TRUNCATION}
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0
        except Exception as error:  # three libraries, each with errors of its own
            hint = f"{MODEL_VARIABLE} may name a folder that holds {' and '.join(_FILES)}"
            raise CasError(f"cannot load the model {self.name}: {' '.join(str(error).split()):.300}", hint) from None
        self._vector = functools.lru_cache(1 << 15)(self._embed)

    def cosine(self, one: str, other: str) -> float:
        return float(self._vector(one) @ self._vector(other))

    def _embed(self, text: str) -> NDArray[Any]:
        """One at a time: a quantised model scales by its batch, which would make a score depend on its neighbours."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = self._session.run(None, {each.name: given[each.name] for each in self._session.get_inputs()})[0][
            0
        ].mean(0)
        return np.asarray(vector / np.linalg.norm(vector))
