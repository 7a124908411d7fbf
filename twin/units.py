"""The sizes of customary units, by their definitions."""

FOOT_M = 0.3048
INCH_M = 0.0254
US_GALLON_M3 = 0.003785411784
UK_GALLON_M3 = 0.00454609
