"""The named inputs of a widget, and their dependencies on its main images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .layer_boxes import LayerComboBox


class InputControl(Protocol):
    """A control whose state is a JSON value. The state None means that the input is not in use."""

    @property
    def changed(self) -> Any: ...

    def get_state(self) -> Any: ...

    def set_state(self, state: Any, /) -> None: ...


@dataclass(frozen=True)
class _Input:
    label: str
    control: InputControl
    parents: Sequence[LayerComboBox]


class InputRegistry:
    """Resets each input, such as a mask, when the image that it belongs to is replaced."""

    def __init__(self, on_reset: Callable[[list[str]], object]) -> None:
        """`on_reset` receives the labels of the inputs that were reset."""
        self._inputs: dict[str, _Input] = {}
        self._on_reset = on_reset

    def register(self, name: str, label: str, control: InputControl, parents: Sequence[LayerComboBox] = ()) -> None:
        """Add an input under the key `name`, which saved scenes store. Register its `parents` first."""
        self._inputs[name] = _Input(label, control, parents)
        if isinstance(control, LayerComboBox):
            control.replaced.connect(lambda: self._reset_dependents(control))

    def get_state(self) -> dict[str, Any]:
        return {name: entry.control.get_state() for name, entry in self._inputs.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, entry in self._inputs.items():
            entry.control.set_state(state.get(name))

    def describe_input(self, name: str) -> str | None:
        """Return the label and value of an input, or None if it is not in use."""
        entry = self._inputs[name]
        if (state := entry.control.get_state()) is None:
            return None
        return f"{entry.label}: {', '.join(state) if isinstance(state, list) else state}"

    def _reset_dependents(self, parent: LayerComboBox) -> None:
        dependents = [
            entry
            for entry in self._inputs.values()
            if parent in entry.parents and entry.control.get_state() is not None
        ]
        for entry in dependents:
            entry.control.set_state(None)
        if dependents:
            self._on_reset([entry.label for entry in dependents])
