"""Map handwritten digits in several ways, and a curved band in the plane.

Usage: python examples/map_pictures.py picture.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import jaxlearn as jl

X, y = load_digits(n_class=6, return_X_y=True)
rng = np.random.default_rng(0)
angle, radius = rng.uniform(0, np.pi, 1500), rng.uniform(1, 2, 1500)
band = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]

som = jl.SOM((14, 14), topology="hexagonal").fit(X)
gtm, sammon = jl.GTM().fit(X), jl.Sammon().fit(X)

figure, axes = plt.subplots(3, 3, figsize=(12, 9.5), layout="constrained")
jl.plot.u_matrix(som, ax=axes[0, 0])
jl.plot.hit_map(som, X, ax=axes[0, 1])
jl.plot.label_map(som, X, y, ax=axes[0, 2]).set_title("Labels")
jl.plot.component_planes(som, [36], axes=[axes[1, 0]])
jl.plot.grid_in_data(jl.SOM((5, 14)).fit(band), band, ax=axes[1, 1]).set_title("A SOM on a band")
jl.plot.unit_values(gtm, gtm.magnification(), name="GTM's magnification", ax=axes[1, 2])
jl.plot.embedding(gtm.transform(X), y, ax=axes[2, 0]).set_title("GTM's posterior means")
jl.plot.embedding(sammon.embedding, y, ax=axes[2, 1]).set_title("Sammon's mapping")
jl.plot.shepard(sammon, X, ax=axes[2, 2]).set_title(f"Its stress is {sammon.stress:.3f}")
figure.savefig(sys.argv[1], dpi=75)
