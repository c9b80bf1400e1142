"""A layer that remembers the file that it was read from."""

from pathlib import Path
from typing import Any

from ... import io
from ...core.image import Image
from .display import LayerData, create_layer_data, load_for_painting
from .geometry import METADATA, LayerGeometry
from .sources import get_array_id


def create_file_layer(
    image: Image, path: Path, series: str | None, geometry: LayerGeometry | None = None, **style: Any
) -> LayerData:
    """Convert the image that `io.read(path, series=series)` returns to a layer.

    `geometry` replaces that of the file, as in a scene whose layer had been moved.
    """
    metadata: dict[str, Any] = {"file": str(path), "series": series}
    if geometry is None:
        geometry = LayerGeometry.from_image(image, oriented=_states_orientation(path))
        metadata["file_index_to_world"] = geometry.index_to_world
    layer_data = create_layer_data(load_for_painting(image), geometry, **style)
    metadata["data_id"] = get_array_id(layer_data.data[0] if layer_data.arguments["multiscale"] else layer_data.data)
    layer_data.arguments["metadata"][METADATA] |= metadata
    return layer_data


def _states_orientation(path: Path) -> bool:
    """Letters on a scan whose file does not say which side is left would be a guess."""
    is_analyze = path.name.lower().removesuffix(".gz").endswith((".hdr", ".img"))
    return not is_analyze and io.get_output_suffix(path).startswith((".nii", ".nrrd", ".mha", ".mg"))
