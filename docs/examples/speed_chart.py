"""Plot the summary table of docs/benchmarks.md: python speed_chart.py [FILE]"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

page = (Path(__file__).parents[1] / "benchmarks.md").read_text(encoding="utf-8")
# The summary is the first table. Its first column is the workload, and its last two are the ratios.
table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
rows = [[cell.strip(" *`") for cell in line.split("|")[1:-1]] for line in reversed(table.splitlines()[2:])]
names = [row[0].replace("`", "") for row in rows]
means, worst = ([float(row[column].removesuffix("x")) for row in rows] for column in (-2, -1))

figure, ax = plt.subplots(figsize=(8, 0.3 * len(rows) + 1.2), layout="constrained")
ax.barh(names, [mean - 1 for mean in means], left=1, height=0.6, label="geometric mean")
ax.plot(worst, names, "k|", markersize=11, markeredgewidth=2, label="worst case")
for name, mean in zip(names, means):
    ax.annotate(f"{mean:g}x", (max(mean, 1), name), (4, 0), textcoords="offset points", va="center")
ax.axvline(1, color="gray", linewidth=1)
ax.set(xscale="log", xlim=(min(worst) / 1.5, 2.5 * max(means)), xlabel="times as fast as the fastest peer")
ax.xaxis.set_major_formatter("{x:g}")
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "speed.png", dpi=90)
