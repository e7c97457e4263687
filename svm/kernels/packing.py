"""Packing of one SIMD vector of targets into the panel, as in a BLAS matrix product (see `tiles`)."""

import numpy as np

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import broadcast, get_lane_count, store
from qpkit.linalg.rows import dispatch_by_storage
from qpkit.linalg.types import Indices
from svm.kernels.tiles import Reals, SparseRows, Workspace


@subroutine()
def _pack_dense_panel(rows: Reals, targets: Indices, workspace: Workspace) -> int:
    """Transpose rows[targets] into the panel. Return 0, because no element needs clearing afterwards."""
    panel = workspace.panel
    lane_count = get_lane_count(panel)
    for lane in range(len(targets)):
        row = rows[targets[lane]]
        for feature in range(len(row)):
            panel[np.uint64(feature * lane_count + lane)] = row[feature]
    return 0


@subroutine()
def _pack_sparse_panel(rows: SparseRows, targets: Indices, workspace: Workspace) -> int:
    """Give each feature of rows[targets] one vector of the panel, and return the number of elements used.

    The vector at offset 0 stays zero and represents every feature that no target has.
    """
    panel = workspace.panel
    offsets = workspace.panel_offsets
    lane_count = get_lane_count(panel)
    used_size = lane_count
    for lane in range(len(targets)):
        target = targets[lane]
        for position in range(np.uint64(rows.indptr[target]), np.uint64(rows.indptr[target + 1])):
            feature = rows.indices[position]
            value = rows.data[position]
            new_feature_mask = -np.int64(offsets[feature] == 0)  # a branch here would be unpredictable
            offset = offsets[feature] | (used_size & new_feature_mask)
            offsets[feature] = offset
            panel[np.uint64(offset + lane)] = value
            used_size += lane_count & new_feature_mask
    return used_size


@subroutine(forceinline=True)
def _clear_dense_panel(rows: Reals, targets: Indices, used_size: int, workspace: Workspace) -> None:
    """Do nothing: packing overwrites every lane that has a target."""


@subroutine()
def _clear_sparse_panel(rows: SparseRows, targets: Indices, used_size: int, workspace: Workspace) -> None:
    """Reset the elements and the offsets that `_pack_sparse_panel` wrote."""
    for offset in range(0, used_size, get_lane_count(workspace.panel)):
        store(workspace.panel, offset, broadcast(workspace.panel, 0.0))
    for target in targets:
        for position in range(np.uint64(rows.indptr[target]), np.uint64(rows.indptr[target + 1])):
            workspace.panel_offsets[rows.indices[position]] = 0


pack_panel = dispatch_by_storage(_pack_dense_panel, _pack_sparse_panel)
clear_panel = dispatch_by_storage(_clear_dense_panel, _clear_sparse_panel)
