"""The top of the Ward tree, with a cut that can be dragged."""

import numpy as np
import pyqtgraph as pg
from napari import Viewer
from numpy.typing import NDArray
from qtpy.QtCore import Signal

from ..components.plots import BLUE, ORANGE, PlotView

_MIN_BRANCH_COUNT = 48
_MAX_BRANCH_COUNT = 512


class Dendrogram(PlotView):
    class_count_changed = Signal(int)

    def __init__(self, viewer: Viewer) -> None:
        tooltip = "The last merges of the tree. Drag the line to change the number of classes."
        super().__init__(viewer, tooltip, None, "distance", 90)
        self.setMaximumHeight(110)
        self._merge_heights = np.empty(0)
        self._branches = self.add_curve([], [], BLUE, connect="finite")
        self.cut_line = pg.InfiniteLine(
            0, 0, pg.mkPen(ORANGE, width=3), movable=True, hoverPen=pg.mkPen(ORANGE, width=5)
        )
        self.addItem(self.cut_line)
        self.cut_line.sigDragged.connect(self._on_cut_dragged)

    def show_tree(self, linkage: NDArray[np.float64], class_count: int) -> None:
        if self.cut_line.moving:
            return
        branch_count = min(max(3 * class_count, _MIN_BRANCH_COUNT), _MAX_BRANCH_COUNT, len(linkage) + 1)
        self._merge_heights = linkage[:, 2]
        self._branches.setData(*_compute_branch_lines(linkage, branch_count), connect="finite")
        max_height = 1.05 * self._merge_heights.max(initial=1e-30)
        heights = np.r_[max_height, self._merge_heights[::-1], 0]
        self.cut_line.setBounds((heights[branch_count], max_height))
        self.cut_line.setValue(heights[class_count - 1 : class_count + 1].mean())
        self.setYRange(0, max_height)

    def _on_cut_dragged(self) -> None:
        merge_count = int(np.searchsorted(self._merge_heights, self.cut_line.value(), "right"))
        self.class_count_changed.emit(len(self._merge_heights) + 1 - merge_count)


def _compute_branch_lines(linkage: NDArray[np.float64], branch_count: int) -> tuple[list[float], list[float]]:
    """Return x and y of a bracket for each of the last `branch_count - 1` merges, separated by NaN."""
    leaf_count = len(linkage) + 1
    merges = range(leaf_count - branch_count, leaf_count - 1)
    node_order = [2 * leaf_count - 2]
    for merge in reversed(merges):
        index = node_order.index(leaf_count + merge)
        node_order[index : index + 1] = linkage[merge, :2].astype(int).tolist()
    node_points = {node: (float(index), 0.0) for index, node in enumerate(node_order)}
    xs: list[float] = []
    ys: list[float] = []
    for merge in merges:
        left_x, left_y = node_points[int(linkage[merge, 0])]
        right_x, right_y = node_points[int(linkage[merge, 1])]
        height = linkage[merge, 2]
        node_points[leaf_count + merge] = ((left_x + right_x) / 2, height)
        xs += [left_x, left_x, right_x, right_x, np.nan]
        ys += [left_y, height, height, right_y, np.nan]
    return xs, ys
