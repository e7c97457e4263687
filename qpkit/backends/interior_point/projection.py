"""Projection of a diverging iterate on to the equations of a certificate.

The multipliers of an infeasible problem grow along a Farkas certificate, and the x of an unbounded one along
a ray. The entries that do not grow are set to zero, and the others are corrected by solves with a KKT matrix,
which gives the twelve digits that verification needs many iterations before the divergence would.
"""

import math

from qpkit.backends.interior_point.kkt_system import KKTSystem, solve_factorised
from qpkit.backends.interior_point.regularisation import factorise_regularised
from qpkit.backends.interior_point.residuals import compute_residuals
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import ITERATE_ROW, POLISHED_ROW, STEP_ROW, Workspace, view_state
from qpkit.jit.decorators import subroutine

_PENALTY = 1e12  # on the residual, relative to the correction; the factor keeps about four digits
_FIXING_DIAGONAL = 1e40
_MAX_ROUNDS = 4  # factorisations; each further one drops the multipliers that changed sign
_SOLVES_PER_ROUND = 4


@subroutine()
def project_certificate(
    problem: ScaledProblem, system: KKTSystem, workspace: Workspace, is_ray: bool
) -> None:
    """Write to POLISHED_ROW a ray with zero multipliers, or else Farkas multipliers with x = 0."""
    iterate = view_state(workspace, ITERATE_ROW).point
    point, _, kkt = view_state(workspace, POLISHED_ROW)
    info = workspace.info[0]
    correction = workspace.component_vectors[STEP_ROW]
    n, size = len(problem.g), len(correction)
    equality_start = size - len(problem.d)
    source, target = (iterate.value, point.value) if is_ray else (iterate.multiplier, point.multiplier)
    threshold = math.sqrt(info.primal_norm if is_ray else info.dual_norm * info.gradient_norm)
    for k in range(size):
        point.value[k] = point.multiplier[k] = 0.0
        is_kept = abs(source[k]) > threshold if k < equality_start else not is_ray
        target[k] = source[k] if is_kept else 0.0
    for _ in range(_MAX_ROUNDS):
        for k in range(size):
            if is_ray and k < n:
                kkt.diagonal[k] = 1 / _PENALTY if target[k] else _FIXING_DIAGONAL
            elif is_ray:
                kkt.diagonal[k] = -_FIXING_DIAGONAL if target[k] else -1.0
            else:  # affine scaling: small multipliers change least
                weight = _PENALTY * (abs(target[k]) / info.dual_norm if k < equality_start else 1.0)
                kkt.diagonal[k] = 1 + weight if k < n else -1 / (weight + 1 / _FIXING_DIAGONAL)
        factorise_regularised(problem, system, kkt, 0.0, 0.0)
        for _ in range(_SOLVES_PER_ROUND):
            compute_residuals(problem, point)
            for k in range(size):
                kkt.rhs[k] = point.residual[k] + problem.g[k] if k < n else -point.value[k]
            solve_factorised(system, problem, kkt.rhs, correction)
            for k in range(n if is_ray else size):
                if target[k] or k >= equality_start:
                    target[k] += correction[k] * (1.0 if is_ray else 1 - kkt.diagonal[k] if k < n else -1.0)
        dropped_count = 0
        for k in range(0 if is_ray else equality_start):
            if target[k] * source[k] < 0.0:
                target[k] = 0.0
                dropped_count += 1
        if not dropped_count:
            return
