"""The Bayes point machine that plays billiards in version space."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.driver import Iterate, Runs
from jaxlearn.core.float64 import in_float64, rounded
from jaxlearn.core.module import frozen, require_count, static
from jaxlearn.kernels.expansion import Expansion
from jaxlearn.solvers import pairs
from jaxlearn.version_space import billiard_game
from jaxlearn.version_space.learner import (
    Search,
    Searcher,
    wide_iterate,
    wide_step,
)
from jaxlearn.version_space.model import Tail, VersionSpaceModel, map_scores, trimmed_tail
from jaxlearn.version_space.walls import Space


class BilliardModel(VersionSpaceModel):
    """A fitted `BilliardBayesPointMachine`: the mean of the balls' paths, and points on them.

    Attributes:
        angular_error: For each pair of classes, the standard error of the mean's direction, in
            degrees, from the disagreement between the balls. It falls as one over the root of
            `n_balls` times `n_samples`.
    """

    angular_error: Float[Array, " pairs"] = frozen()
    samples: tuple[Expansion, Array, Tail | None] = frozen()

    def _predict_proba(self, X: Array) -> Array:
        def shares(scores: Float[Array, "n pairs samples"]) -> Array:
            n, count, n_samples = scores.shape
            scores = scores.swapaxes(0, 1).reshape(count, -1)
            # A state that is finished early has samples yet to take, whose scores are all 0.
            taken = jnp.any(scores != 0, axis=0)[:, None]
            if count == 1:
                votes = jnp.stack([scores[0] < 0, scores[0] > 0], axis=1)
            else:
                tally = pairs.tally(scores, self.present)
                votes = jax.nn.one_hot(jnp.argmax(tally, axis=1), len(self.present), dtype=bool)
            votes = jnp.sum((votes & taken).reshape(n, n_samples, -1), axis=1, dtype=X.dtype)
            votes = jnp.where(jnp.any(votes > 0, axis=1, keepdims=True), votes, self.present[None])
            return votes / jnp.sum(votes, axis=1, keepdims=True)

        return map_scores(*lax.stop_gradient((*self.samples, X)), shares)

    def predict_proba(self, X: Any) -> Float[Array, "n k"]:
        """The share of the samples that vote for each of `classes`. Its gradient is 0.

        `predict` follows the mean, so near a tie it may differ from the largest share.
        """
        return self._answer("_predict_proba", X)

    def _trimmed(self) -> Self:
        expansion, bias, tail = self.samples
        return super()._trimmed().replace(samples=(expansion.trimmed(), bias, trimmed_tail(tail)))


class BilliardBayesPointMachine(Searcher[BilliardModel]):
    r"""The centre of mass of version space, as the mean path of balls that bounce inside it.

    Independent balls start at the analytic centre, fly on great circles, and get a new direction
    after about a quarter turn. Their disagreement is the model's `angular_error`, and points on
    their paths vote in `predict_proba`. It needs a key, and works with a singular kernel matrix.
    After a set-up of :math:`O(n^3)`, a sample costs about n bounces of :math:`O(n)` each.

    The gradient is that of the Bayes point itself, which the path only estimates, as expectation
    propagation gives it at its fixed point. Its noise and its bias are of the order of the path's
    own error. It is of first order only, and costs about 20 factorisations. It reaches `ridge`,
    `bias`, the kernel, X and the positive weights. Finite differences of one path are mostly noise.

    Args:
        kernel: The kernel. The default is `RBF` with gamma "scale".
        ridge: The softness of the margin. 0 is hard.
        bias: The constant that is added to the kernel.
        n_balls: The number of balls.
        n_samples: The number of samples from each ball. The length of its path grows with it.
        max_iter: The cap on a ball's bounces between samples; by default 32,768 to 131,072. In a
            very thin version space it cuts the path short, and a cut to under a quarter warns.
        classes: The labels, or their count. Needed when y is traced.
        class_weight: A dict by label, a number for each class, or "balanced".

    Example:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> model = jl.BilliardBayesPointMachine(ridge=0.0).fit(X, y, key=jax.random.key(0))
        >>> print(model.predict_proba([[0.0], [2.0]]).round(1), model.angular_error < 1)
        [[1.  0. ]
         [0.5 0.5]] [ True]

    Ruján, *Playing billiards in version space* (1997). Herbrich, Graepel and Campbell, *Bayes
    point machines* (2001). Pakman and Paninski, *Exact Hamiltonian Monte Carlo for truncated
    multivariate Gaussians* (2014).
    """

    _: KW_ONLY
    n_balls: int = static(default=8)
    n_samples: int = static(default=32)
    max_iter: int | None = static(default=None)

    _is_random: ClassVar[bool] = True

    def __check_init__(self) -> None:
        require_count("n_balls", self.n_balls, least=2)
        require_count("n_samples", self.n_samples)
        if self.max_iter is not None:
            require_count("max_iter", self.max_iter)

    @property
    def _cap(self) -> int:
        return self.n_samples

    def _work(self, m: int) -> int:
        return min(4 * self.n_balls * m * m, 1 << 29)  # A step forms N again.

    def _begin_pair(self, space: Space, key: Any, guess: Array | None) -> Iterate:
        return wide_iterate(partial(billiard_game.begin, self.n_balls, self.n_samples), space, key)

    def _advance(self, space: Space, matrix: Any, now: Iterate, until: Array) -> Iterate:
        return wide_step(partial(billiard_game.advance, self.max_iter), space, now, until)

    def _plane(self, space: Space, now: Iterate) -> Any:
        return in_float64(billiard_game.planes, space, *now.values)

    def _finish(self, task: Search, runs: Runs) -> BilliardModel:
        means, samples, error = task.spaces.map(self._plane, runs.now)
        return BilliardModel(
            **task.spaces.parts(means, runs.info),
            angular_error=rounded(error),
            samples=lax.stop_gradient(task.spaces.store(samples)),
        )
