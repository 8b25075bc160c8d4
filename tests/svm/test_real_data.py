"""Agreement with scikit-learn on the shared data, cut to a size that it fits in seconds.

``python -m benchmarks.agreement`` makes the same comparison on all the rows.
"""

import pytest

from benchmarks.agreement import SETS, compare
from tests.support import needs_data


@needs_data
@pytest.mark.parametrize("name", SETS)
def test_predictions_and_objective_agree(name):
    agreement, objective_error = compare(name, C=1.0, limit=2500 if name == "fashion" else 9000)
    assert agreement >= 0.995
    assert objective_error <= 1e-4
