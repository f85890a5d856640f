"""The inputs of a fit, which calibration needs in order to refit without some rows."""

from typing import NamedTuple

from voisin.families import ModelSettings
from voisin.tables.table import Table


class TrainingSpec(NamedTuple):
    """The settings and the table that a model is fitted from."""

    settings: ModelSettings
    table: Table
    duplicate_mode: str = "auto"
