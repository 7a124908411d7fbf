"""The price of a kWh over time: a log of prices, the fees and bands on top, and when each price is published."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from twin import logs
from twin.clock import DAY_MS, local_time, since_midnight_ms, to_local_ms, utc_offsets
from twin.errors import InputError
from twin.model.plant import Plant
from twin.series import Series, Times


def read_market(plant: Plant) -> tuple[Series, logs.ColumnNotes]:
    """The prices in the tariff's log, without fees, and what was read. InputError names a key of the tariff."""
    tariff = plant.tariff
    assert tariff.log
    try:
        wanted = {"price": logs.Column(tariff.column, "price")}
        log = logs.read_log(tariff.log, wanted, tariff.log_options, plant.timezone)
    except InputError as error:
        raise InputError(logs.as_keys(str(error), "tariff")) from None
    notes = log.notes["price"]
    if tariff.currency and notes.currency not in (None, tariff.currency):
        raise InputError(
            f"{tariff.log}: column {notes.column!r} is in {notes.currency}, but [tariff] currency is "
            f"{tariff.currency}. Choose another column, or correct currency."
        )
    return log.series["price"], notes


def with_fees(plant: Plant, market: Series) -> Series:
    """The whole price, over the time that `market` covers."""
    start_ms, end_ms = market.edges_ms[[0, -1]].tolist()
    offsets = utc_offsets(plant.timezone, start_ms, end_ms)
    fees = plant.tariff.prices(offsets)
    edges_ms = np.unique(np.concatenate([market.edges_ms, *(block.edges_ms for block in fees)]))
    edges_ms = edges_ms[edges_ms <= end_ms]
    starts_ms = edges_ms[:-1]
    return Series(edges_ms, market.at(starts_ms) + plant.tariff.price_at(to_local_ms(starts_ms, offsets)))


def fixed_prices(plant: Plant, start_ms: int, end_ms: int) -> Series:
    """The prices of a tariff without a log."""
    return with_fees(plant, Series(np.array([start_ms, end_ms]), np.zeros(1)))


def publications_ms(plant: Plant, start_ms: int, end_ms: int) -> tuple[Times, Times]:
    """Each time at which a day's prices are published, from before `start_ms` on, and the end of that day."""
    return _publications_ms(plant.timezone, plant.tariff.published_at, start_ms // DAY_MS, end_ms // DAY_MS)


@lru_cache(maxsize=16)
def _publications_ms(zone: str, published_at: str, first_day: int, last_day: int) -> tuple[Times, Times]:
    first = local_time(first_day * DAY_MS, zone).replace(hour=0, minute=0, second=0, fold=0)
    days = [first + timedelta(days=day) for day in range(-1, last_day - first_day + 3)]
    published, horizons = (
        np.array([round((day + later).timestamp() * 1000) for day in days])
        for later in (timedelta(milliseconds=since_midnight_ms(published_at)), timedelta(days=2))
    )
    return published, horizons


@lru_cache(maxsize=16)
def month_starts_ms(zone: str) -> Times:
    """Of every month in which a run can lie."""
    rules = ZoneInfo(zone)
    months = (datetime(year, month, 1, tzinfo=rules) for year in range(1899, 4003) for month in range(1, 13))
    return np.array([month.timestamp() for month in months], np.int64) * 1000
