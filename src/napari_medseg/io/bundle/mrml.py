"""MRML, the XML format in which 3D Slicer lists the nodes of a scene."""

import re
import urllib.parse
from collections import Counter
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

KEY_ATTRIBUTE = "napari_medseg"
"""The custom node attribute that links a node to its entry in the manifest. Slicer preserves it."""
MANIFEST_KEY = "manifest"
GRAY_COLOR_ID = "vtkMRMLColorTableNodeGrey"
INVERTED_GRAY_COLOR_ID = "vtkMRMLColorTableNodeInvertedGrey"

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_AUXILIARY_TAGS = {
    "Volume": ("VolumeArchetypeStorage", "VolumeDisplay"),
    "Segmentation": ("SegmentationStorage", "SegmentationDisplay"),
    "MarkupsFiducial": ("MarkupsJsonStorage", "MarkupsFiducialDisplay"),
    "LinearTransform": ("TransformStorage", None),
    "Transform": ("TransformStorage", None),
    "Text": ("TextStorage", None),
}
"""The tags of the storage node and of the display node, by the tag of the data node."""
_SLICE_VIEWS = ("Red", "Yellow", "Green")


def sanitize_name(name: str) -> str:
    """Replace the characters that an XML attribute cannot hold."""
    return _INVALID_XML_CHARACTERS.sub(" ", name)


class SceneBuilder:
    """Collects data nodes, each with its storage node and its display node."""

    def __init__(self) -> None:
        self._root = Element("MRML", version="Slicer4.4.0")  # the version of the file format
        self._tag_counts = Counter[str]()

    def add_node(self, tag: str, name: str, key: str, file_name: str, display: Mapping[str, str] | None = None) -> str:
        """Add a node whose data are in `file_name`, and return its ID. `display` holds display node attributes."""
        storage_tag, display_tag = _AUXILIARY_TAGS[tag]
        file_name = file_name.replace("%", "%25").replace(" ", "%20")  # Slicer decodes no escapes beyond ASCII
        references = f"storage:{self._add_element(storage_tag, {'fileName': file_name, 'hideFromEditors': 'true'})};"
        if display_tag:
            references += f"display:{self._add_element(display_tag, {'hideFromEditors': 'true', **(display or {})})};"
        attributes = {"name": sanitize_name(name), "attributes": f"{KEY_ATTRIBUTE}:{key}", "references": references}
        return self._add_element(tag, attributes)

    def set_background_volume(self, volume_id: str) -> None:
        """Show a volume in the three slice views."""
        for view in _SLICE_VIEWS:
            attributes = {
                "id": f"vtkMRMLSliceCompositeNode{view}",
                "name": "SliceComposite",
                "hideFromEditors": "true",
                "singletonTag": view,
                "layoutName": view,
                "backgroundVolumeID": volume_id,
            }
            ElementTree.SubElement(self._root, "SliceComposite", attributes)

    def to_bytes(self) -> bytes:
        ElementTree.indent(self._root)
        return bytes(ElementTree.tostring(self._root, encoding="UTF-8", xml_declaration=True))

    def _add_element(self, tag: str, attributes: Mapping[str, str]) -> str:
        self._tag_counts[tag] += 1
        node_id = f"vtkMRML{tag}Node{self._tag_counts[tag]}"
        ElementTree.SubElement(self._root, tag, {"id": node_id, "name": tag, **attributes})
        return node_id


class Scene:
    """A parsed scene. Nodes inside scene views, which are stored snapshots, are not listed."""

    def __init__(self, xml: bytes) -> None:
        self.elements = list(ElementTree.fromstring(xml))
        self._elements_by_id = {element.get("id"): element for element in self.elements}

    def get_element(self, node_id: str | None) -> Element | None:
        return self._elements_by_id.get(node_id) if node_id else None

    def get_referenced_element(self, element: Element, role: str) -> Element | None:
        """Return the first node that `element` refers to as its "storage", "display" or "transform"."""
        # Slicer 4.2 and earlier wrote one attribute for each role.
        node_ids = _parse_pairs(element.get("references", "")).get(role) or element.get(f"{role}NodeRef", "")
        return self.get_element(next(iter(node_ids.split()), None))

    def get_display_attributes(self, element: Element) -> dict[str, str]:
        display = self.get_referenced_element(element, "display")
        return {} if display is None else display.attrib

    def get_file_name(self, element: Element) -> str | None:
        storage = self.get_referenced_element(element, "storage")
        return None if storage is None else urllib.parse.unquote(storage.get("fileName", "")) or None


def get_key(element: Element) -> str | None:
    """Return the key that `SceneBuilder.add_node` gave to this node, if it made the node."""
    return _parse_pairs(element.get("attributes", "")).get(KEY_ATTRIBUTE)


def _parse_pairs(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (pair.partition(":") for pair in text.split(";"))}
