"""The attributes that tell apart the frames at one position."""

from datetime import datetime
from typing import Any

from pydicom.valuerep import DT

from .attributes import FrameAttributes, PrivateTag, to_number, to_numbers

SortKeys = dict[str, tuple[float, ...]]
"""The value of each key that a frame has, by name."""

ORDER_KEYS = (
    "gating vectors",
    "dimension index",
    "temporal position",
    "PET image index",
    "frame reference time",
    "acquisition number",
    "acquisition time",
    "trigger time",
    "cardiac phase",
    "Philips volume number",
    "frame number",
)
"""The keys that give the order of volumes, most reliable first."""
CONTRAST_KEYS = ("b-value", "gradient direction", "inversion time", "flip angle", "spin label")
"""The keys that all slices of a volume should share."""
INSTANCE_NUMBER = "instance number"
"""The last resort, since the standard gives it no meaning (PS3.3 C.7.6.1)."""
SECONDS_PER_UNIT = {"frame reference time": 1e-3, "acquisition time": 1.0, "trigger time": 1e-3}

_FRAME_CONTENT = "FrameContentSequence"
_DIFFUSION = "MRDiffusionSequence"
_CARDIAC = "CardiacSynchronizationSequence"
_GATING_VECTORS = ("PhaseVector", "RotationVector", "RRIntervalVector", "TimeSlotVector", "TimeSliceVector")
_PRIVATE_B_VALUES = (
    PrivateTag(0x0019, "SIEMENS MR HEADER", 0x0C),
    PrivateTag(0x0043, "GEMS_PARM_01", 0x39),
    PrivateTag(0x2001, "Philips Imaging DD 001", 0x03),
    PrivateTag(0x0065, "Image Private Header", 0x09),
)
_GE_B_VALUE_OFFSET = 1e9
"""Some GE scanners add a multiple of this to the b-value."""
_PRIVATE_GRADIENTS = (
    [PrivateTag(0x0019, "SIEMENS MR HEADER", 0x0E)],
    [PrivateTag(0x0019, "GEMS_ACQU_01", offset) for offset in (0xBB, 0xBC, 0xBD)],
    [PrivateTag(0x2005, "Philips MR Imaging DD 001", offset) for offset in (0xB0, 0xB1, 0xB2)],
)
_PHILIPS_ACQUISITION_ORDER = PrivateTag(0x2005, "Philips MR Imaging DD 006", 0x96)
_PHILIPS_GRADIENT_AND_B_NUMBERS = [PrivateTag(0x2005, "Philips MR Imaging DD 005", offset) for offset in (0x13, 0x12)]
_PHILIPS_SPIN_LABEL = PrivateTag(0x2005, "Philips MR Imaging DD 005", 0x29)


def read_sort_keys(index: int, frame: FrameAttributes) -> SortKeys:
    """Read the keys of the frame with this index in its file."""
    values = {
        "dimension index": frame.get("DimensionIndexValues", _FRAME_CONTENT),
        "temporal position": frame.get("TemporalPositionIndex", _FRAME_CONTENT)
        or frame.get("TemporalPositionIdentifier"),
        "PET image index": frame.get("ImageIndex"),
        "frame reference time": frame.get("FrameReferenceTime"),
        "acquisition number": frame.get("AcquisitionNumber"),
        "acquisition time": _read_acquisition_seconds(frame),
        "trigger time": frame.get("NominalCardiacTriggerDelayTime", _CARDIAC, frame.get("TriggerTime")),
        "cardiac phase": frame.get("NominalPercentageOfCardiacPhase", _CARDIAC),
        INSTANCE_NUMBER: frame.get("InstanceNumber"),
    }
    if "NumberOfFrames" in frame.dataset and "PerFrameFunctionalGroupsSequence" not in frame.dataset:
        # Here, unlike in an enhanced file, the standard defines the order of the frames.
        vectors = filter(None, (to_numbers(frame.get(keyword)) for keyword in _GATING_VECTORS))
        values["gating vectors"] = [vector[index] for vector in vectors]
        values["frame number"] = (frame.get_number("InstanceNumber") or 0, index)
    if frame.get("Modality") == "MR":
        values |= _read_mr_keys(frame)
    return {name: numbers for name, value in values.items() if value is not None and (numbers := to_numbers(value))}


def _read_mr_keys(frame: FrameAttributes) -> dict[str, Any]:
    b_values = (frame.get("DiffusionBValue", _DIFFUSION), *map(frame.get_private, _PRIVATE_B_VALUES))
    b_value = next((number for number in map(to_number, b_values) if number is not None), 0)
    spin_label = frame.get("ASLContext", "MRArterialSpinLabelingSequence") or frame.get_private(_PHILIPS_SPIN_LABEL)
    return {
        "Philips volume number": frame.get_private(_PHILIPS_ACQUISITION_ORDER)
        or list(map(frame.get_private, _PHILIPS_GRADIENT_AND_B_NUMBERS)),
        "b-value": round(b_value % _GE_B_VALUE_OFFSET, 1),
        "gradient direction": [round(component, 3) for component in _read_gradient_direction(frame)],
        "inversion time": frame.get("InversionTimes", "MRModifierSequence") or frame.get("InversionTime"),
        "flip angle": frame.get("FlipAngle", "MRTimingAndRelatedParametersSequence"),
        "spin label": str(spin_label).strip().upper() == "LABEL",
    }


def _read_gradient_direction(frame: FrameAttributes) -> tuple[float, ...]:
    """Return zeros where there is none, as for b = 0."""
    diffusion = FrameAttributes(frame.dataset, *frame.list_items(_DIFFUSION))
    if direction := to_numbers(diffusion.get("DiffusionGradientOrientation", "DiffusionGradientDirectionSequence")):
        return direction
    for tags in _PRIVATE_GRADIENTS:
        if direction := tuple(number for tag in tags for number in to_numbers(frame.get_private(tag)) or ()):
            return direction
    return (0.0, 0.0, 0.0)


def _read_acquisition_seconds(frame: FrameAttributes) -> float | None:
    """Return the time since the year 1. The date counts, since a series may cross midnight."""
    text = frame.get("FrameAcquisitionDateTime", _FRAME_CONTENT) or frame.get("AcquisitionDateTime")
    if text is None and (time := frame.get("AcquisitionTime")):
        text = f"{frame.get('AcquisitionDate', default='20000101')}{time}"
    try:
        acquired: datetime | None = DT(str(text or ""))
    except ValueError:  # anonymized
        return None
    return None if acquired is None else (acquired.replace(tzinfo=None) - datetime.min).total_seconds()
