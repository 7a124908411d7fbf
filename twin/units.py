"""The sizes of units, by their definitions, and the weight of water."""

HOUR_S = 3600
DAY_S = 24 * HOUR_S
FOOT_M = 0.3048
INCH_M = 0.0254
US_GALLON_M3 = 0.003785411784
UK_GALLON_M3 = 0.00454609

GRAVITY = 9.81
KWH_PER_M3_M = GRAVITY / HOUR_S  # to lift water
