"""Errors as messages for a widget."""

lazy from napari.utils.notifications import notification_manager

from ...core.errors import InputError


def describe_error(error: Exception) -> str:
    """Return the message to show for `error`. An unexpected one also goes to napari, which offers its traceback."""
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Close other layers, or open the image from a chunked store."
    notification_manager.receive_error(type(error), error, error.__traceback__)
    return f"Internal error in the plugin: {type(error).__name__}: {error}"
