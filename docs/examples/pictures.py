"""Draw the README's figure: `python docs/examples/pictures.py [FILE]`. Requires matplotlib."""

import sys

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_moons

import qpkit
import svm

figure = Figure(figsize=(11, 3.8), layout="constrained")
left, middle, right = figure.subplots(1, 3)

qp = qpkit.QP([[2, 1], [1, 3]], [-3, -5], A=[[1, 2], [3, -1], [-2, -1]], b=[6.5, -1, -9], ub=[np.inf, 4.5])
qpkit.plot.problem(qp, ax=left).set_title("A quadratic program")

X, y = make_moons(120, noise=0.17, random_state=0)
svm.plot.boundary(svm.SVC(C=10).fit(X, y), X, y, ax=middle).set_title("Classification")

rng = np.random.default_rng(0)
X = rng.uniform(0, 6, (70, 1))
y = np.sin(X[:, 0]) + 0.17 * rng.normal(size=70)
svm.plot.tube(svm.SVR(C=10, epsilon=0.25).fit(X, y), X, y, ax=right).set_title("Regression")

for ax in (left, middle, right):
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3, frameon=False, fontsize="small")
left.set(xlabel="", ylabel="")
path = sys.argv[1] if len(sys.argv) > 1 else "svm.png"
figure.savefig(path, dpi=90)
Image.open(path).quantize(128).save(path, optimize=True)
