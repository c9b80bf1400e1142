"""Which classes the user keeps."""

import numpy as np
from numpy.typing import NDArray


class ClassSelection:
    """A set of classes, with undo and redo. Until the user changes it, it holds the accepted classes.

    Each edit is stored as a mask of images, so that it survives another cut of the tree: a class of the new cut is
    selected if at least half of its images were.
    """

    def __init__(self) -> None:
        self._image_labels: NDArray[np.int32] = np.empty(0, np.int32)
        self._accepted: NDArray[np.bool_] = np.empty(0, bool)
        self._undo_stack: list[NDArray[np.bool_]] = []
        self._redo_stack: list[NDArray[np.bool_]] = []

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Whether each class is selected. Class k is entry k - 1."""
        if not self._undo_stack:
            return self._accepted.copy()
        votes = np.where(self._undo_stack[-1], 1, -1)
        return np.bincount(self._image_labels, votes, len(self._accepted) + 1)[1:] >= 0

    @property
    def labels(self) -> list[int]:
        return (np.flatnonzero(self.mask) + 1).tolist()

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack)

    def set_classes(self, image_labels: NDArray[np.int32], accepted: NDArray[np.bool_], *, keep_edits: bool) -> None:
        """Use other classes. With `keep_edits`, they must be classes of the same images."""
        self._image_labels = image_labels
        self._accepted = accepted
        if not keep_edits:
            self._undo_stack.clear()
            self._redo_stack.clear()

    def select(self, mask: NDArray[np.bool_] | bool) -> None:
        """Select the classes of `mask`; all of them for True, and none for False."""
        class_mask = np.broadcast_to(mask, self._accepted.shape)
        if not np.array_equal(class_mask, self.mask):
            self._undo_stack.append(np.append(False, class_mask)[self._image_labels])
            self._redo_stack.clear()

    def select_accepted(self) -> None:
        self.select(self._accepted)

    def toggle(self, label: int) -> None:
        mask = self.mask
        mask[label - 1] ^= True
        self.select(mask)

    def undo(self) -> None:
        if self._undo_stack:
            self._redo_stack.append(self._undo_stack.pop())

    def redo(self) -> None:
        if self._redo_stack:
            self._undo_stack.append(self._redo_stack.pop())
