"""The interface of a file that is written block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.regions import Region

WriteBlock = Callable[[Region, NDArray[Any]], Any]


@dataclass(frozen=True)
class BlockWriter:
    write_block: WriteBlock | None
    """Stores one block. It is picklable, runs in any process and order, and may run twice. None needs no values."""
    finalize: Callable[[Sequence[Any]], object]
    """Completes the file, given what `write_block` returned for each block."""


def transpose_writer(writer: BlockWriter, order: Sequence[int]) -> BlockWriter:
    """Given a writer of `array.transpose(order)`, return one that takes the blocks of `array`."""
    assert writer.write_block is not None
    return replace(writer, write_block=partial(_write_transposed, writer.write_block, tuple(order)))


def flip_writer(writer: BlockWriter, shape: tuple[int, ...], axes: Sequence[int]) -> BlockWriter:
    """Given a writer of `np.flip(array, axes)`, return one that takes the blocks of `array`."""
    assert writer.write_block is not None
    return replace(writer, write_block=partial(_write_flipped, writer.write_block, shape, tuple(axes)))


def permute[Item](items: Sequence[Item], order: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


def flip_region(shape: tuple[int, ...], axes: tuple[int, ...], region: Region) -> Region:
    return tuple(
        slice(length - span.stop, length - span.start) if axis in axes else span
        for axis, (span, length) in enumerate(zip(region, shape, strict=True))
    )


def _write_transposed(write_block: WriteBlock, order: tuple[int, ...], region: Region, block: NDArray[Any]) -> Any:
    return write_block(permute(region, order), block.transpose(order))


def _write_flipped(
    write_block: WriteBlock, shape: tuple[int, ...], axes: tuple[int, ...], region: Region, block: NDArray[Any]
) -> Any:
    return write_block(flip_region(shape, axes, region), np.flip(block, axes))
