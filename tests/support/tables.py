"""A table to both train on and serve. It is here so that another process can import it."""

from support.serving import Servable, write_csv
from support.training import Trainable


class Table(Trainable, Servable):
    pass


def table(folder, columns, **data):
    return Table(folder, write_csv(folder / "rows.csv", columns), "table", **data)
