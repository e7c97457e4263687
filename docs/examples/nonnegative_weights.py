"""A linear SVM with non-negative weights, so that the predicted risk is monotonic in every feature."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import qpkit
import svm

X, benign = load_breast_cancer(return_X_y=True)
X = scale(X)
malignant = benign == 0

# The primal's variables are w, then b, then a slack for each row.
formulation = svm.problems.soft_margin(X, malignant, C=0.1, form="primal")
lb = formulation.qp.lb.copy()
lb[: X.shape[1]] = 0

for name, qp in [("free", formulation.qp), ("non-negative", formulation.qp.replace(lb=lb))]:
    model = formulation.recover(qpkit.solve(qp))
    accuracy = np.mean((X @ model.w + model.b > 0) == malignant)
    print(
        f"{name:>12}: {np.sum(model.w < -1e-7)} negative weights, objective {model.objective:.3f}, "
        f"margin {model.margin:.3f}, training accuracy {accuracy:.1%}"
    )
