"""Controls for a function's options. Their types, limits, defaults and help all come from its signature."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from magicgui.widgets import create_widget
from psygnal import Signal
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QLineEdit, QWidget
from superqt import QDoubleSlider, QLabeledSlider

from ...core.errors import InputError
from ...core.options import REQUIRED, Parameter, get_parameters
from .controls import FormRows, create_row, limit_combo_width, set_tooltip

_AUTOMATIC = "auto"
_MAX_SPIN_BOX_VALUE = 2**31 - 1
_LABELS = {
    "bias": "Bias correction",
    "ctf": "CTF correction",
    "diameter_angstroms": "Diameter (Å)",
    "highpass": "High-pass",
    "lowpass": "Low-pass",
}


def get_option_label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " ").capitalize())


class OptionsForm:
    """The controls of one function's options, which may be spread over several `FormRows`.

    Attributes
    ----------
    controls
        For each option, an object with a `value`, a `changed` signal and a Qt widget as `native`.
    """

    changed = Signal(str)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.parameters = get_parameters(function)
        self.controls: dict[str, Any] = {}

    def get_help(self, name: str) -> str:
        return self.parameters[name].option.help

    def add_options(self, rows: FormRows, *names: str, sliders: Collection[str] = ()) -> None:
        for name in names:
            control = self.controls[name] = _create_control(self.parameters[name], has_slider=name in sliders)
            control.native.setObjectName(name)
            control.changed.connect(lambda *_, name=name: self.changed.emit(name))
            set_tooltip(control.native, self.get_help(name))
            rows.add_row(get_option_label(name), control.native)

    def add_remaining_options(self, rows: FormRows, sliders: Collection[str] = ()) -> None:
        """Add every scalar option that has no control yet, so that a new option needs no change to its widget."""
        names = [name for name, parameter in self.parameters.items() if parameter.value_type]
        self.add_options(rows, *(name for name in names if name not in self.controls), sliders=sliders)

    def get_values(self) -> dict[str, Any]:
        """Return every option. Raises `InputError` if a text is not a number."""
        return {name: control.value for name, control in self.controls.items()}

    def get_valid_values(self) -> dict[str, Any]:
        """Return every option, with the text itself where it is not a number."""
        values = {}
        for name, control in self.controls.items():
            try:
                values[name] = control.value
            except InputError:
                values[name] = control.line_edit.text()
        return values

    def set_values_without_signals(self, values: Mapping[str, Any]) -> None:
        """Set some options. Names that this form lacks are ignored."""
        with self.changed.blocked():
            for name in values.keys() & self.controls.keys():
                self.controls[name].value = values[name]


def _create_control(parameter: Parameter, *, has_slider: bool) -> Any:
    if parameter.choices or (parameter.value_type is bool and parameter.optional):
        choices: list[tuple[str, Any]] = [(choice, choice) for choice in parameter.choices]
        choices = [(_AUTOMATIC, None)] * parameter.optional + (choices or [("yes", True), ("no", False)])
        options = {"choices": choices, "nullable": False}  # or magicgui would add its own entry for None
        combo_box = create_widget(parameter.default, widget_type="ComboBox", options=options)
        limit_combo_width(combo_box.native)
        return combo_box
    if parameter.value_type is bool:
        return create_widget(parameter.default, bool, options={"text": ""})
    if parameter.value_type is int and not parameter.optional:
        minimum = int(parameter.option.low or 0)
        maximum = int(parameter.option.high or _MAX_SPIN_BOX_VALUE)
        value = minimum if parameter.default is REQUIRED else parameter.default
        if has_slider:
            return IntegerSlider(value, minimum, maximum)
        spin_box = create_widget(value, int, options={"min": minimum, "max": maximum})
        spin_box.native.setKeyboardTracking(False)
        return spin_box
    return NumberEdit(parameter, has_slider=has_slider)


class IntegerSlider:
    changed = Signal()

    def __init__(self, value: int, minimum: int, maximum: int) -> None:
        self.native = QLabeledSlider(Qt.Orientation.Horizontal)
        self.native.setRange(minimum, maximum)
        self.native.setValue(value)
        self.native.valueChanged.connect(lambda _: self.changed.emit())

    @property
    def value(self) -> int:
        return int(self.native.value())

    @value.setter
    def value(self, value: int) -> None:
        self.native.setValue(value)


class NumberEdit:
    """A number as text, with an optional slider. Empty text is None, which means "estimate from the data"."""

    changed = Signal()

    def __init__(self, parameter: Parameter, *, has_slider: bool) -> None:
        self._parameter = parameter
        self._committed_text = "" if parameter.default is None else f"{parameter.default:g}"
        self._minimum = parameter.option.low or 0.0
        self._span = (parameter.option.high or 1.0) - self._minimum
        # A cubic scale gives the small values of a wide range most of the slider's length.
        self._exponent = 3 if self._span > 19 * self._minimum else 1
        self.line_edit = QLineEdit(self._committed_text)
        self.line_edit.setPlaceholderText(_AUTOMATIC if parameter.optional else "")
        self.line_edit.editingFinished.connect(self._commit_text)
        self.native: QWidget = self.line_edit
        self.slider = QDoubleSlider(Qt.Orientation.Horizontal) if has_slider else None  # type: ignore[no-untyped-call]
        if self.slider is not None:
            self.slider.setRange(0, 1)
            self.slider.setSingleStep(0.005)
            self.slider.setPageStep(0.05)
            self._move_slider(parameter.default)
            self.slider.valueChanged.connect(self._on_slider_moved)
            self.line_edit.setFixedWidth(72)
            self.native = create_row(self.slider, self.line_edit)

    @property
    def value(self) -> Any:
        """A number; or a list of integers if the text has a comma and the option accepts a list."""
        parameter = self._parameter
        text = self.line_edit.text().strip()
        if parameter.optional and text in ("", _AUTOMATIC):
            return None
        try:
            if parameter.value_type is None and "," in text:
                return [int(entry) for entry in re.findall(r"[^\s,]+", text)]
            return float(text) if parameter.value_type is float else int(text)
        except ValueError:
            expected = "a number" if parameter.value_type is float else "an integer"
            raise InputError(f"{parameter.name}={text!r}; type {expected}.") from None

    @value.setter
    def value(self, value: Any) -> None:
        self.line_edit.setText("" if value is None else str(value).strip("[]") + "," * isinstance(value, list))
        self._commit_text()

    def show_estimate(self, value: float) -> None:
        """Show the value that the job estimated, without fixing it for the next run."""
        if not self.line_edit.text():
            self.line_edit.setPlaceholderText(f"{_AUTOMATIC} {value:.2g}")
            self._move_slider(value)

    def _commit_text(self) -> None:
        if (text := self.line_edit.text()) != self._committed_text:
            self._committed_text = text
            if re.fullmatch(r"\d+\.?\d*", text):
                self._move_slider(float(text))
            self.changed.emit()

    def _on_slider_moved(self, position: float) -> None:
        rounded_value = float(f"{self._minimum + self._span * position**self._exponent:.2g}")
        if (text := f"{rounded_value:g}") != self._committed_text:
            self._committed_text = text
            self.line_edit.setText(text)
            self.changed.emit()

    def _move_slider(self, value: float | None) -> None:
        if self.slider is not None and value is not None:
            fraction = min(max((value - self._minimum) / self._span, 0), 1)
            with QSignalBlocker(self.slider):
                self.slider.setValue(fraction ** (1 / self._exponent))
