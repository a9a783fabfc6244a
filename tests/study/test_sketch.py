import numpy as np

from ppdm_mpi.study.evaluation.sketch import alike, sketch


def test_rounding_is_no_difference_and_any_other_change_is():
    weights = np.random.default_rng(0).normal(size=(300, 3))
    first = sketch({"age": 61.25, "classes": ["a", "b"]}, [weights, None, [np.inf, np.nan]])

    def same(age=61.25, classes=("a", "b"), weights=weights):
        return alike(first, sketch({"age": age, "classes": classes}, [weights, None, [np.inf, np.nan]]))

    one_entry = weights.copy()
    one_entry[170, 1] += 1e-3
    assert same(age=61.25 + 1e-12, weights=weights.astype(np.float32))
    changes = [{"age": 61.26}, {"classes": ("b", "a")}]
    changes += [{"weights": other} for other in (one_entry, weights[::-1], weights.reshape(3, 300))]
    assert not any(same(**change) for change in changes)
