"""The inputs that select an atlas or priors."""

from typing import Any

from napari import Viewer
from napari.layers import Image as ImageLayer

from ...core.errors import InputError
from ...pipelines import Atlas
from ..components.layer_boxes import ChoiceComboBox, LayerComboBox, MultiLayerComboBox
from ..components.panel import JobPanel
from ..jobs.invocation import CallArgument, combine_arguments
from ..layers.sources import LayerSource

_NO_ATLAS = "none"


class AtlasInputs:
    """The built-in atlas by name, or the user's own as a template layer with prior layers."""

    def __init__(self, viewer: Viewer, tooltip: str) -> None:
        self.atlas_box = ChoiceComboBox(["auto", "mni152", _NO_ATLAS], tooltip)
        tooltip = "The template of your own atlas, which then replaces the choice under Atlas. It needs priors."
        self.template_box = LayerComboBox(viewer, (ImageLayer,), tooltip, none_text="none")
        tooltip = (
            "One probability image for each class, checked in the order of the classes. They are in the space of "
            "the template if there is one, and otherwise in that of the image."
        )
        self.priors_box = MultiLayerComboBox(viewer, tooltip, self.template_box)

    def add_rows(self, panel: JobPanel[Any], image_box: LayerComboBox | None = None) -> None:
        """Priors without a template are reset when the layer of `image_box` is replaced."""
        panel.add_input("atlas", "Atlas", self.atlas_box)
        panel.add_input("template", "Template", self.template_box, collapsed=True)
        panel.add_input("priors", "Priors", self.priors_box, collapsed=True)
        if image_box is not None:
            image_box.replaced.connect(self._reset_image_priors)

    def create_arguments(self) -> dict[str, Any]:
        """Return the argument `atlas`, and `priors` if there are priors without a template."""
        prior_sources = [LayerSource(layer) for layer in self.priors_box.layers]
        if (template_layer := self.template_box.layer) is not None:
            if not prior_sources:
                raise InputError(f"The template '{template_layer.name}' has no priors; check a layer for each class.")
            return {"atlas": CallArgument(Atlas, [LayerSource(template_layer), combine_arguments(prior_sources)])}
        atlas_name = self.atlas_box.currentText()
        arguments: dict[str, Any] = {"atlas": None if atlas_name == _NO_ATLAS else atlas_name}
        return arguments | ({"priors": combine_arguments(prior_sources)} if prior_sources else {})

    def _reset_image_priors(self) -> None:
        if self.template_box.layer is None:
            self.priors_box.layers = []
