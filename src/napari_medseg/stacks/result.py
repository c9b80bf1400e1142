"""What `classify` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.blas import limit_blas_threads
from ..core.blocks.arrays import Array
from ..core.errors import InputError
from ..core.image import Image
from ..core.options import get_parameters
from . import images
from .averages import ClassStatistics, compute_class_statistics
from .clustering import hierarchy, kmeans
from .fit import analyze_stack
from .inputs import as_stack, validate_components
from .model import EigenimageModel
from .parameters import (
    MAX_COMPONENT_COUNT,
    RESOLUTION,
    ClassCount,
    ClassificationParameters,
    OptionalOutlierFraction,
    Refine,
)
from .poses import ImageType, Poses
from .star_table import add_result_columns


@dataclass(frozen=True, eq=False)
class Classification:
    """The classes of a stack, and the analysis and tree that they were cut from.

    Classes are numbered from 1, largest first, so class k is entry k - 1 of `averages`, `sizes` and the like.
    Images and eigenimages are counted from 0. The first use of `averages`, `variances`, `signal`, `resolution`,
    `scores` or `accepted` reads the stack once for all of them. Nothing else reads more than the requested images.
    """

    stack: Image
    """The input, with its first axis named "image"."""
    labels: NDArray[np.int32] = field(repr=False)
    """The class of each image. 0 marks an image that is blank or not finite."""
    eigenimages: Image = field(repr=False)
    """The leading eigenimages at the full box size, a few more than are in `components`."""
    eigenvalues: NDArray[np.float64] = field(repr=False)
    """The variance along each eigenimage, largest first."""
    coordinates: NDArray[np.float32] = field(repr=False)
    """(image_count, eigenimage_count): the projection of each image on each eigenimage. Zeros for class 0."""
    components: tuple[int, ...]
    """The eigenimages that the tree was built on."""
    linkage: NDArray[np.float64] = field(repr=False)
    """The whole Ward tree, in SciPy's format."""
    leaves: NDArray[np.intp] = field(repr=False)
    """The leaf of the tree that holds each image, or -1 for class 0. Usually this is the image's own index."""
    preclustered: bool
    """Whether the stack was too large for an exact tree, so that each leaf is a cluster of similar images."""
    poses: Poses | None = field(repr=False)
    """The shift and rotation of each image, or None without alignment."""
    refined: bool
    """Whether the cut was refined by k-means."""
    outliers: float
    """The fraction of each class that is left out of its average."""
    image_types: NDArray[np.int8] = field(repr=False)
    """The `ImageType` of each image."""
    model: EigenimageModel = field(repr=False)
    """The fitted preprocessing, alignment and eigenimages, which `assign` applies to new images."""
    parameters: ClassificationParameters = field(repr=False)
    """The options that the stack was analyzed with."""
    selection: NDArray[np.bool_] | None = field(default=None, repr=False)
    """The classes that `with_accepted` selected, or None for the default selection."""

    @classmethod
    def from_stack(cls, stack: Image | Array, parameters: ClassificationParameters) -> Classification:
        stack = as_stack(stack)
        hierarchy.validate_class_count(parameters.class_count, stack.shape[0])
        if parameters.components is not None:
            validate_components(parameters.components, MAX_COMPONENT_COUNT)
        stack = stack.create_snapshot()
        with limit_blas_threads():
            model, eigenvalues, components, projection = analyze_stack(stack, parameters)
        valid_count = int(projection.valid_mask.sum())
        hierarchy.validate_class_count(parameters.class_count, valid_count)
        coordinates = projection.values
        linkage, leaves = hierarchy.build_linkage(coordinates, components, projection.valid_mask)
        return cls(
            stack=stack,
            labels=hierarchy.cut_tree(
                linkage, leaves, coordinates, components, parameters.class_count, parameters.refine
            ),
            eigenimages=images.wrap_as_image(stack, model.render_features(model.components)),
            eigenvalues=eigenvalues,
            coordinates=coordinates,
            components=components,
            linkage=linkage,
            leaves=leaves,
            preclustered=bool(len(linkage) + 1 < valid_count),
            poses=projection.poses,
            refined=parameters.refine,
            outliers=parameters.outlier_fraction,
            image_types=projection.image_types,
            model=model,
            parameters=parameters,
        )

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        """The number of images in each class."""
        return np.bincount(self.labels)[1:]

    @property
    def classes(self) -> int:
        return len(self.sizes)

    @property
    def normalized(self) -> bool:
        """Whether the analysis saw each image with a mean of 0 and a variance of 1."""
        return self.model.preprocessor.normalizer.standardize

    @property
    def diameter(self) -> float | None:
        """The diameter, in pixels, of the disk that was aligned, or None without alignment."""
        aligner = self.model.preprocessor.aligner
        return None if aligner is None else aligner.basis.diameter

    @property
    def excluded(self) -> NDArray[np.intp]:
        """The indices of the images of class 0."""
        return np.flatnonzero(self.labels == 0)

    @cached_property
    def rejected(self) -> NDArray[np.bool_]:
        """Whether each image is an empty pick or an aggregate, which keeps its class, or is in class 0."""
        return np.asarray(self.image_types >= ImageType.EMPTY)

    @cached_property
    def centers(self) -> NDArray[np.float64]:
        """(class_count, eigenimage_count): the mean coordinates of each class."""
        return kmeans.compute_cluster_means(self.coordinates, self.labels - 1, self.classes)

    @cached_property
    def distances(self) -> NDArray[np.float32]:
        """The distance of each image from the center of its class, on `components`. NaN for class 0."""
        squares = np.zeros(len(self.labels))
        for component in self.components:
            squares += (self.coordinates[:, component] - self.centers[self.labels - 1, component]) ** 2
        return np.where(self.labels > 0, np.sqrt(squares), np.nan).astype(np.float32)

    @cached_property
    def averaged(self) -> NDArray[np.bool_]:
        """Whether each image counts in its class's average.

        Class 0 and the fraction `outliers` do not, nor do rejected images, unless they are most of their class.
        """
        averaged = (self.labels > 0) & ~(
            self.rejected & (self._compute_fractions(self.rejected) <= 0.5)[self.labels - 1]
        )
        if self.outliers:
            labels = self.labels * averaged
            worst_first = np.lexsort((-self.distances, labels))
            labels = labels[worst_first]
            ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
            averaged[worst_first[ranks < np.floor(self.outliers * np.bincount(labels))[labels]]] = False
        return np.asarray(averaged)

    @cached_property
    def _statistics(self) -> ClassStatistics:
        return compute_class_statistics(self.stack, self.labels * self.averaged, self.poses, self.model)

    @cached_property
    def averages(self) -> Image:
        """The mean of each class's aligned images, in the input's units and box.

        For particles it is corrected for the CTF, and low-pass filtered to `resolution`.
        """
        return images.wrap_as_image(self.stack, self._statistics.averages)

    @cached_property
    def variances(self) -> Image:
        """The variance of each pixel within each class."""
        return images.wrap_as_image(self.stack, self._statistics.variances)

    @property
    def signal(self) -> NDArray[np.float64]:
        """Each average's energy over the most that aligning and sorting pure noise can give. Above 1 is real."""
        return self._statistics.signal_ratios

    @property
    def resolution(self) -> NDArray[np.float64]:
        """The resolution of each average, in the stack's unit. The box's side means that no detail is reproducible."""
        side = np.max(self.stack.spatial_shape * self.stack.spacing)
        return np.asarray(side / self._statistics.resolution_rings)

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        """The quality of each class: proportional to `signal`, and 0 once half of the class is junk.

        It is also 0 for an average with no reproducible detail, or one that continues beyond the particle's diameter.
        """
        particle_fractions = self._compute_fractions(self.image_types == ImageType.PARTICLE)
        is_extended = self._statistics.find_extended_classes(particle_fractions * self.sizes)
        has_detail = self._statistics.resolution_rings >= RESOLUTION.min_accepted_ring
        strengths = self.signal / RESOLUTION.min_signal_ratio
        return np.asarray(strengths * (2 * particle_fractions - 1).clip(0) * (has_detail & ~is_extended))

    @property
    def accepted(self) -> NDArray[np.bool_]:
        """Whether each class is selected: by default, whether its score is above 1."""
        return self.scores > 1 if self.selection is None else self.selection

    @cached_property
    def similarity_order(self) -> NDArray[np.intp]:
        """The labels, in an order that puts similar classes next to each other."""
        return hierarchy.order_by_similarity(self.centers[:, list(self.components)], self.sizes) + 1

    @cached_property
    def sketches(self) -> Image:
        """The class averages as reconstructed from the eigenimages. Unlike `averages`, they read nothing."""
        return images.wrap_as_image(self.stack, self.model.inverse_transform(self.centers))

    @cached_property
    def aligned(self) -> Image:
        """The stack with each image shifted and rotated by its pose. It is computed where it is read."""
        return images.create_aligned_stack(self.model.prepare_stack(self.stack)[0], self.poses)

    @cached_property
    def label_image(self) -> Image:
        """Labels on the stack's grid, with each image filled with its class. They are computed where they are read."""
        return images.create_label_image(self.stack, self.labels)

    @cached_property
    def table(self) -> dict[str, Any]:
        """The stack's STAR table, or a new one, with RELION's columns for the class and the pose."""
        return add_result_columns(self.stack, self.labels, self.poses, self.model.pixel_size)

    @cached_property
    def variance_within(self) -> NDArray[np.float64]:
        """Entry k - 1 is the variance within classes, on `components`, of the unrefined cut into k classes."""
        valid_mask = self.labels > 0
        total = sum(self.coordinates[valid_mask, component].var(dtype=np.float64) for component in self.components)
        return np.asarray(total - self.variance_between).clip(0)

    @cached_property
    def variance_between(self) -> NDArray[np.float64]:
        """Entry k - 1 is the variance between classes, on `components`, of the unrefined cut into k classes."""
        return np.append(0, np.cumsum(self.linkage[::-1, 2] ** 2 / (2 * self.sizes.sum())))

    def cut(
        self, classes: ClassCount, refine: Refine = True, *, outliers: OptionalOutlierFraction = None
    ) -> Classification:
        """Cut the same tree into another number of classes. `outliers` stays as it is unless given."""
        for name, value in {"classes": classes, "refine": refine, "outliers": outliers}.items():
            get_parameters(self.cut)[name].validate(value)
        labels = hierarchy.cut_tree(self.linkage, self.leaves, self.coordinates, self.components, classes, refine)
        outliers = self.outliers if outliers is None else outliers
        return replace(self, labels=labels, refined=refine, outliers=outliers, selection=None)

    def with_accepted(self, accepted: ArrayLike) -> Classification:
        """Return these classes with another selection, one boolean a class. The averages are not computed again."""
        selection = np.array(accepted)
        if selection.shape != (self.classes,) or selection.dtype != np.bool_:
            raise InputError(
                f"accepted has shape {selection.shape} and dtype {selection.dtype}; give {self.classes} booleans."
            )
        result = replace(self, selection=selection)
        vars(result).update(vars(self) | {"selection": selection})  # with the values of the cached properties
        return result

    def refine_classes(self) -> Classification:
        """Align and classify the stack again for the current number of classes, as after a `cut` into more."""
        parameters = replace(
            self.parameters, class_count=self.classes, refine=self.refined, outlier_fraction=self.outliers
        )
        return self.from_stack(self.stack, parameters)

    def on_components(self, components: int | Sequence[int]) -> Classification:
        """Build a new tree and classes on other eigenimages: a number of leading ones, or a list. Nothing is read."""
        selected = validate_components(components, len(self.eigenvalues))
        linkage, leaves = hierarchy.build_linkage(self.coordinates, selected, self.labels > 0)
        return replace(self, components=selected, linkage=linkage, leaves=leaves).cut(self.classes, self.refined)

    def members(self, label: int) -> NDArray[np.intp]:
        """Return the indices of the images of one class, from the best member to the worst."""
        indices = np.flatnonzero(self._create_member_mask([label]))
        return indices[np.argsort(self.distances[indices], kind="stable")]

    def select_members(self, labels: Sequence[int]) -> NDArray[np.intp]:
        """Return the sorted indices of the images of some classes, without the rejected images."""
        if not np.size(labels):
            return np.empty(0, np.intp)
        return np.flatnonzero(self._create_member_mask(labels) & ~self.rejected)

    def filter_members(self, indices: Sequence[int], lowpass: float | None = None) -> NDArray[np.float32]:
        """Return some images for display: aligned, phase-flipped, and low-pass filtered to a period in pixels."""
        lowpass = lowpass or (self.diameter or max(self.stack.spatial_shape)) / RESOLUTION.member_cycles
        return images.filter_images(*self.model.prepare_stack(self.stack), self.poses, indices, lowpass)

    def subset(self, labels: Sequence[int], *, keep_rejected: bool = True) -> Image:
        """Return the original images of some classes as a new stack, with their rows of `table`."""
        indices = np.flatnonzero(self._create_member_mask(labels) & (keep_rejected | ~self.rejected))
        if not indices.size:
            raise InputError(f"Every image of labels={labels!r} is rejected; add a class, or pass keep_rejected=True.")
        return images.select_images(self.stack.replace(table=self.table), indices)

    def rebuild(self, index: int, components: int | Sequence[int] | None = None) -> Image:
        """Reconstruct one image, as preprocessed and aligned, from some eigenimages: by default, from `components`."""
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self.labels) or not self.labels[index]:
            raise InputError(f"index={index!r} is in no class; choose a valid image from 0 to {len(self.labels) - 1}.")
        selected = list(
            self.components if components is None else validate_components(components, len(self.eigenvalues))
        )
        coordinates = np.zeros((1, len(self.eigenvalues)))
        coordinates[0, selected] = self.coordinates[index, selected]
        return self.stack.with_data(self.model.inverse_transform(coordinates)[0], axes=self.stack.axes[1:])

    def assign(self, stack: Image | Array) -> NDArray[np.int32]:
        """Return the nearest class for each image of another stack, preprocessed and aligned as this one was."""
        projection = self.model.transform(as_stack(stack, like=self.stack))
        selected = list(self.components)
        nearest = kmeans.find_nearest_centers(projection.values[:, selected], self.centers[:, selected])
        return np.where(projection.valid_mask, nearest + 1, 0).astype(np.int32)

    def _compute_fractions(self, image_mask: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return the fraction of each class that is in `image_mask`."""
        return np.bincount(self.labels, image_mask)[1:] / self.sizes

    def _create_member_mask(self, labels: Sequence[int]) -> NDArray[np.bool_]:
        if not np.size(labels) or not np.isin(labels, np.arange(1, self.classes + 1)).all():
            raise InputError(f"labels={labels!r}; choose at least one class, from 1 to {self.classes}.")
        return np.isin(self.labels, labels)
