"""The names that file formats give to units."""

from collections.abc import Sequence

from ..core.image import METERS_PER_UNIT, Unit

OME_ZARR_NAMES: dict[Unit, str] = {
    "m": "meter",
    "mm": "millimeter",
    "um": "micrometer",
    "nm": "nanometer",
    "angstrom": "angstrom",
}
OME_TIFF_NAMES: dict[Unit, str] = {"m": "m", "mm": "mm", "um": "µm", "nm": "nm", "angstrom": "Å"}

_LENGTHS: dict[str, tuple[Unit, float]] = {
    **{name.lower(): (unit, 1) for names in (OME_ZARR_NAMES, OME_TIFF_NAMES) for unit, name in names.items()},
    **dict.fromkeys(["um", "micron", "\N{GREEK SMALL LETTER MU}m", r"\u00b5m"], ("um", 1)),
    **dict.fromkeys(["a", r"\u00c5"], ("angstrom", 1)),
    **dict.fromkeys(["pm", "picometer"], ("angstrom", 0.01)),
    **dict.fromkeys(["cm", "centimeter"], ("mm", 10)),
    **dict.fromkeys(["dm", "decimeter"], ("mm", 100)),
    **dict.fromkeys(["km", "kilometer"], ("m", 1000)),
    **dict.fromkeys(["in", "inch", "inches"], ("mm", 25.4)),
}
_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["µs", "us", "microsecond"], 1e-6),
    **dict.fromkeys(["ns", "nanosecond"], 1e-9),
    **dict.fromkeys(["min", "minute"], 60.0),
    **dict.fromkeys(["h", "hr", "hour"], 3600.0),
    **dict.fromkeys(["d", "day"], 86400.0),
}


def find_common_unit(names: Sequence[str | None]) -> tuple[Unit | None, list[float]]:
    """Return the unit of the last axis that has a known one, and the factor that converts each axis to it."""
    lengths = [_look_up(_LENGTHS, name) for name in names]
    unit = next((length[0] for length in reversed(lengths) if length), None)
    return unit, [
        length[1] * (METERS_PER_UNIT[length[0]] / METERS_PER_UNIT[unit]) if length and unit else 1.0
        for length in lengths
    ]


def convert_to_seconds(amount: float | None, unit_name: str | None) -> float | None:
    """Return None unless `amount` is positive and its unit is known."""
    factor = _look_up(_SECONDS, unit_name)
    return float(amount) * factor if amount and amount > 0 and factor else None


def _look_up[Value](table: dict[str, Value], name: str | None) -> Value | None:
    name = str(name).lower().replace("metre", "meter")
    return table.get(name) or table.get(name.removesuffix("s") if len(name) > 3 else name)
