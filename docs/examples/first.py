"""Solve a QP, then train an SVM on the handwritten digits that ship with scikit-learn."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import qpkit
import svm

print("minimise x1² + x1·x2 + 1.5·x2² - 3·x1 - 5·x2  subject to  x1 + 2·x2 >= 5,  3·x1 - x2 >= -4")
solution = qpkit.solve(qpkit.QP(G=[[2, 1], [1, 3]], g=[-3, -5], A=[[1, 2], [3, -1]], b=[5, -4]))
print(solution)

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = svm.SVC(C=10).fit(X, y)
accuracy = model.score(X_test, y_test)
print(f"\n{model} on {len(X)} digits: {len(model.support_)} support vectors, test accuracy {accuracy:.1%}")

assert solution.status == "optimal" and accuracy > 0.98
