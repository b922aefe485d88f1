"""Decisions from an exported model, with onnxruntime and NumPy alone.

python decide.py MODEL.onnx FEATURES.csv, where the CSV has a header and a column for each feature.
It prints each bar's target exposure and order, starting flat and taking each order as filled.
"""

import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
about = json.loads(session.get_modelmeta().custom_metadata_map["fxbt"])
exposures = about["exposures"]
policy, actions = about["settings"]["policy"], about["settings"]["actions"]

table = np.genfromtxt(sys.argv[2], delimiter=",", names=True, deletechars="", ndmin=1)
features = np.stack([table[name] for name in about["features"]], axis=1).astype(np.float32)
# A network that remembers takes a state: zeros at first, and then the `next_state` that it gave.
state = {i.name: np.zeros(i.shape, np.float32) for i in session.get_inputs() if i.name == "state"}
q = []
for bar in features:
    by_level, *after = session.run(None, {"features": bar[None], **state})
    state = dict(zip(state, after, strict=True))
    q.append(by_level[0])

levels, orders, offsets = len(exposures), actions["orders"], actions["offsets_ticks"]
order_count = len(orders) if len(orders) > 1 else 0  # a branch with one choice has no Q value
held = exposures.index(0)
for by_level in q:
    exposure_q, order_q, urgency_q = np.split(by_level[held], [levels, levels + order_count])
    best = int(exposure_q.argmax())
    if policy["flat"] or best == held or exposure_q[best] - exposure_q[held] < policy["min_q_gap"]:
        print(exposures[held], "hold")
        continue
    held, order = best, orders[order_q.argmax() if order_q.size else 0]
    offset_ticks = offsets[urgency_q.argmax() if urgency_q.size else 0]
    if order == "market":
        print(exposures[held], order)
    else:
        print(exposures[held], order, offset_ticks)
