"""Train an encoder and a soft SOM together, so that the map's units stand for kinds of digit.

The map's energy alone would shrink every code to a point. So the codes are standardised, and a
decoder must rebuild the image from them. The labels only judge the result.

Usage: python examples/encoder_and_map.py picture.png
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxlearn as jl

X, y = load_digits(return_X_y=True)
X, is_train = X / 16, np.arange(len(X)) % 4 > 0
keys = jax.random.split(jax.random.key(1))
encoder, decoder = eqx.nn.MLP(64, 8, 64, 1, key=keys[0]), eqx.nn.MLP(8, 64, 64, 1, key=keys[1])
optimizer = optax.adam(1e-2)


def encode(encoder, rows):
    return jax.nn.standardize(jax.vmap(encoder)(rows), axis=0)


layer = jl.SoftSOM((10, 10), sigma=0.5).fit(encode(encoder, X[is_train])).layer


def loss(parts, sigma):
    encoder, decoder, codebook = parts
    codes = encode(encoder, X[is_train])
    rebuilt = jnp.sum((jax.vmap(decoder)(codes) - X[is_train]) ** 2, axis=1).mean()
    return rebuilt + 0.03 * layer.replace(codebook=codebook, sigma=sigma).energy(codes)


@eqx.filter_jit
def step(parts, state, sigma):
    updates, state = optimizer.update(eqx.filter_grad(loss)(parts, sigma), state)
    return eqx.apply_updates(parts, updates), state


def show(parts, ax):
    """Name each unit after its training rows, and so classify the held-out ones."""
    codes, own = encode(parts[0], X), layer.replace(codebook=parts[2])
    shares = np.asarray(own(codes))
    names = (shares[is_train].T @ np.eye(10)[y[is_train]]).argmax(axis=1)
    error = np.mean((names[shares.argmax(axis=1)] != y)[~is_train])
    print(f"held-out error {error:.3f}")
    jl.plot.embedding(own.position(codes), y, ax=ax).set_title(f"Held-out error {error:.0%}")


figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
parts = (encoder, decoder, layer.codebook)
show(parts, axes[0])
state = optimizer.init(eqx.filter(parts, eqx.is_array))
for sigma in jnp.geomspace(2, layer.sigma, 500):
    parts, state = step(parts, state, sigma)
show(parts, axes[1])
figure.savefig(sys.argv[1], dpi=80)
