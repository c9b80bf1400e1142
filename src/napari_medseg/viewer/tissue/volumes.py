"""The table of class volumes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.image import Label
from ..components.controls import Action, MessageLabel, create_button, create_column, create_row
from ..components.tables import Table, TableRow
from ..layers.styles import get_class_color

_UNIT_SYMBOLS = {"^2": "²", "^3": "³", "um": "µm", "angstrom": "Å"}
_OMITTED_COLUMNS = ("class", "unit", "intracranial_volume_ml")


class VolumesTab:
    def __init__(self, measure: Action, export: Callable[[Sequence[TableRow]], object]) -> None:
        self.table = Table("Each class's volume, by voxel count and weighted by membership, and its intensities.")
        self.note = MessageLabel()
        self.measure_button = create_button("Measure", "Measure the volumes. This reads the whole image.", measure)
        self.export_button = create_button("Export CSV…", "Save this table.", lambda: export(self.table.rows))
        self.widget = create_column(self.note, self.table, create_row(self.measure_button, self.export_button))
        self._state: dict[str, Any] | None = None
        self.clear()

    def clear(self) -> None:
        self.set_state(None)

    def show_rows(self, rows: Sequence[TableRow], legend: Mapping[int, Label] | None, *, is_edited: bool) -> None:
        notes = ["The volumes include your edits of the classes."] if is_edited else []
        if (intracranial_volume := rows[0].get("intracranial_volume_ml")) is not None:
            notes.insert(0, f"Intracranial volume: {intracranial_volume:,.0f} mL.")
        colors = [list(get_class_color(row["class"], legend)) for row in rows]
        self.set_state({"rows": rows, "colors": colors, "note": " ".join(notes)})

    def get_state(self) -> dict[str, Any] | None:
        if self._state is None:
            return None
        # JSON has no NaN, which is the mean of an empty class.
        rows = [{key: value if value == value else None for key, value in row.items()} for row in self.table.rows]
        return self._state | {"rows": rows}

    def set_state(self, state: Mapping[str, Any] | None) -> None:
        self._state = None if state is None else dict(state)
        if state is None:
            self.table.set_rows([])
        else:
            self.table.set_rows(state["rows"], state["colors"], _select_columns(state["rows"][0]))
        self.note.show_message(state["note"] if state else "")
        self.measure_button.setVisible(state is None)
        self.export_button.setEnabled(state is not None)


def _select_columns(row: TableRow) -> dict[str, str]:
    """Map keys to headers, with the volumes first so that they are in view at the dock's default width."""
    suffix = "_ml" if "volume_ml" in row else ""
    unit = "mL" if suffix else row["unit"]
    for text, symbol in _UNIT_SYMBOLS.items():
        unit = unit.replace(text, symbol)
    unit_text = "" if unit == "unknown" else f" ({unit})"
    headers = {"frame": "frame", "visit": "visit", "name": "class", f"volume{suffix}": f"volume{unit_text}"}
    headers |= {"percent_change": "change (%)", f"fuzzy_volume{suffix}": "fuzzy volume"}
    other_keys = [key for key in row if key not in (*headers, *_OMITTED_COLUMNS) and "volume" not in key]
    headers |= {key: key.replace("_", " ") for key in other_keys}
    return {key: header for key, header in headers.items() if key in row}
