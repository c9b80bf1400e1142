"""Other tools, from files to files, as their users would script them.

    python benchmarks/baselines.py NAME OUTPUT_DIRECTORY INPUT...

The last line of the output is the seconds without imports and, where the tool allows, without file access.
It runs under Python 3.12 too, which ANTsPy and deepbet need, and does not import this package.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_N4_SPACING_MM = 4
_durations: list[float] = []


@contextmanager
def record_duration() -> Iterator[None]:
    start = time.perf_counter()
    yield
    _durations.append(time.perf_counter() - start)


def run_n4(output_directory: Path, *paths: str) -> None:
    """Correct each pair of an image and its mask with SimpleITK's N4. It gives no classes."""
    import SimpleITK as sitk

    for index, (image_path, mask_path) in enumerate(zip(paths[::2], paths[1::2], strict=True)):
        image = sitk.ReadImage(image_path, sitk.sitkFloat32)
        mask = sitk.ReadImage(mask_path) != 0
        mask.CopyInformation(image)
        with record_duration():
            factors = [max(1, round(_N4_SPACING_MM / step)) for step in image.GetSpacing()]
            method = sitk.N4BiasFieldCorrectionImageFilter()
            method.Execute(sitk.Shrink(image, factors), sitk.Shrink(mask, factors))
            corrected = image / sitk.Exp(method.GetLogBiasFieldAsImage(image))
        sitk.WriteImage(corrected, output_directory / f"corrected_{index}.nii.gz")


def run_atropos(output_directory: Path, image_path: str, mask_path: str | None = None) -> None:
    """Run deepbet unless a mask is given, and then ANTs' N4 and Atropos."""
    import ants

    if mask_path is None:
        from deepbet import run_bet

        mask_path = str(output_directory / "mask.nii.gz")
        with record_duration():
            run_bet([image_path], mask_paths=[mask_path], no_gpu=True)
    image = ants.image_read(image_path)
    mask = image.new_image_like((ants.image_read(mask_path).numpy() > 0).astype("float32"))
    with record_duration():
        factor = max(1, round(_N4_SPACING_MM / min(image.spacing)))
        corrected = ants.n4_bias_field_correction(image, mask, shrink_factor=factor)
        labels = ants.atropos(corrected, mask, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")["segmentation"]
    ants.image_write(corrected, str(output_directory / "corrected.nii.gz"))
    ants.image_write(labels, str(output_directory / "labels.nii.gz"))


def run_elastix(output_directory: Path, fixed_path: str, moving_path: str, *stages: str) -> None:
    """Register with the default parameter map of each stage, and write the resampled image."""
    import itk

    parameters = itk.ParameterObject.New()
    for stage in stages:
        parameter_map = parameters.GetDefaultParameterMap(stage)
        parameter_map["AutomaticTransformInitialization"] = ["true"]
        parameters.AddParameterMap(parameter_map)
    images = [itk.imread(path, itk.F) for path in (fixed_path, moving_path)]
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=parameters)
    with record_duration():
        method.Update()
    itk.imwrite(method.GetOutput(), output_directory / "resampled.nii.gz", compression=True)


def run_greedy(output_directory: Path, fixed_path: str, moving_path: str, model: str) -> None:
    """Register with the settings of greedy's quick start. It writes a RAS matrix, and then an ITK warp."""
    from picsl_greedy import Greedy3D

    matrix_path, warp_path = output_directory / "matrix.txt", output_directory / "warp.nii"
    shared = f"-V 0 -i {fixed_path} {moving_path} -n 100x50x10"
    metric = "-m NMI -dof 6" if model == "rigid" else "-m NCC 2x2x2 -dof 12"
    with record_duration():
        Greedy3D().execute(f"{shared} {metric} -a -ia-image-centers -o {matrix_path}")
        if model == "deformable":
            Greedy3D().execute(f"{shared} -m NCC 2x2x2 -it {matrix_path} -o {warp_path}")


if __name__ == "__main__":
    name, directory, *arguments = sys.argv[1:]
    Path(directory).mkdir(parents=True, exist_ok=True)
    globals()[f"run_{name}"](Path(directory), *arguments)
    print(f"\n{sum(_durations)}")
