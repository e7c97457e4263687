from . import interop as interop
from . import io as io
from . import plot as plot
from .backends.protocol import Backend
from .diagnosis.comparison import CrossCheck, cross_check
from .diagnosis.conflicts import Conflict, conflict
from .diagnosis.sensitivity import Gradients, derivatives
from .diagnosis.violation import LeastViolation, least_violation
from .driver.batch import solve_batch
from .driver.pipeline import solve
from .duality import Dual, dual
from .errors import NotConvexError, TooLargeError, UnsupportedProblemError
from .hessians.base import Hessian
from .hessians.block_diagonal import BlockDiagonal
from .hessians.low_rank import LowRank
from .io.files import FormatError
from .io.mat import read_mat
from .io.qps_reader import read_qps
from .io.qps_writer import write_qps
from .optimality.candidate import Candidate
from .optimality.settings import Settings
from .optimality.verification import kkt_residuals
from .problem import QP, Names
from .regression import least_squares
from .relaxation import Relaxation, RelaxedSolution, Violations, relax
from .solution import Attempt, Farkas, Residuals, Solution, Status
from .solver import Solver
from .stacked.gradients import StackedGradients
from .stacked.solution import StackedSolution
from .stacked.solving import solve_stacked

__all__ = [
    "QP",
    "Attempt",
    "Backend",
    "BlockDiagonal",
    "Candidate",
    "Conflict",
    "CrossCheck",
    "Dual",
    "Farkas",
    "FormatError",
    "Gradients",
    "Hessian",
    "LeastViolation",
    "LowRank",
    "Names",
    "NotConvexError",
    "Relaxation",
    "RelaxedSolution",
    "Residuals",
    "Settings",
    "Solution",
    "Solver",
    "StackedGradients",
    "StackedSolution",
    "Status",
    "TooLargeError",
    "UnsupportedProblemError",
    "Violations",
    "conflict",
    "cross_check",
    "derivatives",
    "dual",
    "kkt_residuals",
    "least_squares",
    "least_violation",
    "read_mat",
    "read_qps",
    "relax",
    "solve",
    "solve_batch",
    "solve_stacked",
    "write_qps",
]
