"""Made-up sensor readings in time order."""

import numpy as np
import pandas as pd

SENSORS = ["speed", "flow", "heat", "wear"]


def plant(rows, seed=0, start=0):
    """Speed and flow move together, heat is noise, and wear creeps up for ever. A row a minute."""
    rng, minutes = np.random.default_rng([seed, start]), start + np.arange(rows)
    load, noise = rng.normal(size=rows), rng.normal(size=(4, rows))
    columns = [1000 + 10 * load + 3 * noise[0], 50 + load + 0.3 * noise[1], 70 + noise[2]]
    frame = pd.DataFrame(dict(zip(SENSORS, [*columns, 0.02 * minutes + 0.1 * noise[3]], strict=True)))
    return frame.round(4).assign(time=(np.datetime64("2024-01-01T00:00") + minutes).astype(str))


def shifted(frame, rows, **shifts):
    frame = frame.copy()
    for sensor, shift in shifts.items():
        frame.loc[frame.index[rows], sensor] += shift
    return frame
