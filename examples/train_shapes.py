"""Fits a classifier to the folder that it is given."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression

folder = Path(sys.argv[1])
rows = [json.loads(line) for line in (folder / "metadata.jsonl").open()]
pixels = [np.asarray(Image.open(folder / row["file_name"]).resize((16, 16))).ravel() / 255 for row in rows]
Path("model.pkl").write_bytes(pickle.dumps(LogisticRegression().fit(pixels, [row["label"] for row in rows])))
