"""The price of a kWh over time: a log of prices with the tariff's fees and bands on top."""

import numpy as np

from twin import logs
from twin.clock import to_local_ms, utc_offsets
from twin.errors import InputError
from twin.model.plant import Plant
from twin.series import Series


def read_prices(plant: Plant) -> tuple[Series, logs.ColumnNotes]:
    """The whole price over the time that the tariff's log covers, and what was read."""
    tariff = plant.tariff
    assert tariff.log
    try:
        wanted = {"price": logs.Column(tariff.column, "price", tariff.unit)}
        log = logs.read_log(tariff.log, wanted, tariff.log_options, plant.timezone)
    except InputError as error:
        raise InputError(logs.as_keys(str(error), "tariff")) from None
    market, notes = log.series["price"], log.notes["price"]
    if tariff.currency and notes.currency not in (None, tariff.currency):
        raise InputError(
            f"{tariff.log}: column {notes.column!r} is in {notes.currency}, but [tariff] currency is "
            f"{tariff.currency}. Choose another column, or correct currency."
        )
    start_ms, end_ms = market.edges_ms[[0, -1]].tolist()
    offsets = utc_offsets(plant.timezone, start_ms, end_ms)
    fees = tariff.prices(offsets)
    edges_ms = np.unique(np.concatenate([market.edges_ms, *(block.edges_ms for block in fees)]))
    edges_ms = edges_ms[edges_ms <= end_ms]
    local_ms = to_local_ms(edges_ms[:-1], offsets)
    return Series(edges_ms, market.at(edges_ms[:-1]) + tariff.price_at(local_ms)), notes
