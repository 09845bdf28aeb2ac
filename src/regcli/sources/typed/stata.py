"""Stata files, which are read whole."""

import io

import pandas as pd

from regcli.sources.pieces import Origin
from regcli.sources.typed.damage import reported_damage
from regcli.sources.typed.tabular import open_frame


def open_stata(data: bytes, file: str) -> Origin:
    with reported_damage(file, "Stata file"):
        frame = pd.read_stata(io.BytesIO(data))
    return open_frame(frame, file, ordered=True)._replace(facts={"format": "Stata"})
