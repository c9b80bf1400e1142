"""The run state of a job's widget: starting, cancelling, publishing and replacing a result."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

lazy from napari import Viewer
lazy from napari.layers import Layer

from ...core.errors import InputError
from ..layers.results import LayerRequest, ResultLayers
from ..layers.view import ViewState
from .errors import describe_error
from .invocation import JobInvocation
from .tasks import MainThreadCallback, TaskRunner

Severity = Literal["info", "success", "error"]

_RUN = "run"
_UPDATE = "update"
_LAYERS = "layers"
_SAVE = "save"


class JobView[Result](Protocol):
    """What the controller needs of a widget. Every method is called on the main thread."""

    def create_layer_requests(self, invocation: JobInvocation[Result], result: Result) -> list[LayerRequest]:
        """List the layers to show, bottom first, without computing anything."""

    def show_result(self, invocation: JobInvocation[Result], result: Result) -> None:
        """Update the widget's own plots and tables."""

    def clear_result(self) -> None:
        """Remove what `show_result` displayed."""

    def on_layers_updated(self) -> None:
        """React to all requested layers being in the viewer."""

    def show_message(self, text: str, severity: Severity = "info") -> None: ...

    def keeps_previous_layers(self) -> bool:
        """Whether a run adds new layers instead of updating those of the previous run."""


class JobController[Result]:
    """Runs a job in the background, and keeps the viewer's result layers consistent with the current result.

    Attributes
    ----------
    invocation, result
        The current result and the call that reproduces it. None before the first run.
    """

    def __init__(self, viewer: Viewer, view: JobView[Result], tasks: TaskRunner) -> None:
        self.tasks = tasks
        self.result_layers = ResultLayers(viewer)
        self.invocation: JobInvocation[Result] | None = None
        self.result: Result | None = None
        self._viewer = viewer
        self._view = view
        self._latest_invocation: JobInvocation[Result] | None = None
        self._is_preview = False
        tasks.failed.connect(self._show_error)
        viewer.layers.events.removed.connect(self._on_layer_removed)

    @property
    def source_layers(self) -> list[Layer]:
        """The layers that the latest run works on, even if it has not finished."""
        return self._latest_invocation.source_layers if self._latest_invocation else []

    @property
    def is_running(self) -> bool:
        return self.tasks.is_running(_RUN)

    def run(self, invocation: JobInvocation[Result], compute: Callable[[], Result], *, preview: bool = False) -> None:
        """Publish `compute()` as the result of `invocation`. A preview computes the displayed slice first."""
        self.tasks.cancel(exclude=[_SAVE])
        self._latest_invocation = invocation
        publish = partial(self._publish_result, invocation, preview=preview, start_time=time.perf_counter())
        self.tasks.start(_RUN, lambda: [partial(publish, compute())], "Starting")

    def update_result(self, invocation: JobInvocation[Result], compute: Callable[[], Result], stage: str) -> None:
        """Preview a result that is derived from the current one. A started update still shows, as a drag needs."""

        def publish(result: Result) -> None:
            if self.invocation is not None and self.invocation.sources is invocation.sources:
                self._publish_result(invocation, result, preview=True)

        self.tasks.start(_UPDATE, lambda: [partial(publish, compute())], stage, let_finish=True)

    def cancel(self) -> None:
        self.tasks.cancel()
        self._view.show_message("Cancelled.")

    def discard_result(self) -> None:
        """Forget the current result. Its layers stay in the viewer."""
        self.invocation = None
        self.result = None
        self._view.clear_result()

    def run_with_error_message(self, action: Callable[[], object]) -> None:
        """Call `action` on the main thread, and show an `InputError` as the widget's message."""
        try:
            action()
        except InputError as error:
            self._show_error(error)

    def find_result_layers(self, output_name: str) -> list[Layer]:
        """List the current result's layers that have this output name."""
        return self.result_layers.find_layers(output_name, self.invocation.source_layers) if self.invocation else []

    def find_published_layer(self, output_name: str) -> Layer | None:
        """Return a result layer, unless it was removed, is a preview, or still shows an earlier result."""
        if self.invocation is None or self.result is None:
            return None
        requests = self._view.create_layer_requests(self.invocation, self.result)
        is_published = any(
            request.output_name == output_name and self.result_layers.is_published(request) for request in requests
        )
        return next(iter(self.find_result_layers(output_name)), None) if is_published else None

    def synchronize_layers(self) -> None:
        """Add and remove result layers, so that they are those that the view requests now."""
        if self.invocation is None or self.result is None or self.is_running:
            return
        requests = self._view.create_layer_requests(self.invocation, self.result)
        view_state = ViewState.from_viewer(self._viewer)
        missing_requests = [request for request in requests if not self.result_layers.is_published(request)]
        stale_keys = self.result_layers.find_stale_keys(self.invocation.source_layers, requests)

        def prepare_layers() -> Iterator[MainThreadCallback]:
            for request in missing_requests:
                yield partial(self.result_layers.show, request.prepare(view_state))
            for key in stale_keys:
                yield partial(self.result_layers.remove, key)
            yield self._view.on_layers_updated

        self.tasks.start(_LAYERS, prepare_layers, "Preparing the layers")

    def write(self, path: Path, writer: Callable[[Path], object]) -> None:
        """Call `writer(path)` in the background. Only Cancel stops it; a new run does not."""
        if self.tasks.is_running(_SAVE):
            self._view.show_message("The previous save is still running. Wait for it, or cancel it.", "error")
            return

        def write_and_confirm() -> Iterator[MainThreadCallback]:
            writer(path)
            yield partial(self._view.show_message, f"Saved {path}.")

        self.tasks.start(_SAVE, write_and_confirm, "Saving")

    def _publish_result(
        self, invocation: JobInvocation[Result], result: Result, *, preview: bool, start_time: float | None = None
    ) -> None:
        """Prepare the layers of `result`, and then commit it. Until then, Cancel leaves everything unchanged.

        `start_time` is None for an update of the current result.
        """
        self._latest_invocation = invocation
        view_state = ViewState.from_viewer(self._viewer)
        adds_layers = start_time is not None and self._view.keeps_previous_layers()
        adds_layers &= not (preview and self._is_preview)
        requests = [
            request
            for request in self._view.create_layer_requests(invocation, result)
            if (adds_layers or not self.result_layers.is_published(request)) and not (preview and request.is_slow)
        ]

        def commit_result() -> None:
            if start_time is not None:
                if not invocation.is_current():
                    raise InputError("An input layer changed during the run, so the result was discarded. Run again.")
                self.result_layers.release(self.result_layers.list_layers() if adds_layers else invocation.layers)
                self._view.show_message(f"Done in {time.perf_counter() - start_time:.2f} s.")
            self.invocation = invocation
            self.result = result
            self._is_preview = preview
            self.tasks.cancel(exclude=[_RUN, _SAVE, _UPDATE])

        def prepare_layers() -> Iterator[MainThreadCallback]:
            prepared_layers = [request.prepare(view_state, compute_all=not preview) for request in requests]
            if preview and not adds_layers:
                prepared_layers.reverse()  # the user waits for the overlay, which is on top
            yield commit_result
            for prepared_layer in prepared_layers:
                yield partial(self.result_layers.show, prepared_layer)
            yield self._show_result

        self.tasks.start(_RUN, prepare_layers, "Preparing the layers", let_finish=start_time is None)

    def _show_result(self) -> None:
        if self.invocation is not None and self.result is not None:
            self._view.show_result(self.invocation, self.result)
            self.synchronize_layers()

    def _show_error(self, error: Exception) -> None:
        self._view.show_message(describe_error(error), "error")

    def _on_layer_removed(self, event: Any) -> None:
        layer = event.value
        self.result_layers.discard_source(layer)
        latest = self._latest_invocation
        if latest and layer in (latest.source_layers if latest is self.invocation else latest.layers):
            if self.tasks.is_busy:
                self._view.show_message(f"'{layer.name}' was removed, so the work on it was cancelled.")
            self.tasks.cancel_and_discard(exclude=[_SAVE])
            self._latest_invocation = None
        if self.invocation and layer in self.invocation.source_layers:
            self.discard_result()
