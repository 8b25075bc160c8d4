"""The tests that the default run leaves out, to end in a quarter of an hour. `-m ""` runs all."""

_LONG = (
    "100_splits", "lowers_it[billiard]", "tolerance_on_real_rows", "gradients_through_nystroem",
    "chooses_the_number_of_components", "features_that_matter[learner0-cv]", "a_stream_comes_near",
    "svc.py::test_a_class_without_weight", "clustering_first_costs", "gradients_under_vmap_equal",
    "the_units_of_the_columns_and_of_y", "every_term[False", "held_out_error[deep_kernel]",
    "held_out_error[encoder_and_map]", "held_out_error[kernel_sum]", "200_centres_come_near",
    "score[convolutional_digits]", "no_free_row[squared", "gradients_reach_a_network_through_a_fit",
    "overlapping_classes_are_reported_long", "it_can_be_tuned_and_bagged", "its_errors_are_those",
    "beyond_the_size_that_is_factored", "a_plateau_is_not_taken", "has_a_gradient[matrix]",
    "the_gradient_passes_through_a_network", "voted_pairs_equal", "eight_simulated_devices[rest]",
    *(
        f"objective_agree[{name}]"
        for name in ("letter", "fashion", "adult", "magic", "shuttle", "california", "satellite")
    ),
)  # fmt: skip
# Each shares most of its code with a learner that the default run holds to the whole contract.
_RELATIVES = (
    "OneVsOne", "OneClassSVM", "BayesPerceptron", "DirectBayesPointMachine", "SparseSVM",
    "BalancingBoardMachine", "BilliardBayesPointMachine", "PCenterMachine", "Sammon", "LVQ",
    "RandomForestRegressor", "BaggingRegressor", "GradientBoostingRegressor", "NetworkClassifier",
)  # fmt: skip
_COSTLY_POINTS = ("test_05", "test_06_a_binary", "test_07", "test_09", "test_10")


# The default run tries wide data, which compiles again, where exponentials could underflow.
_WIDE = ("[GaussianMixture]", "[GTM]", "[SoftSOM]", "[GaussianNB]", "[PCA]", "[SVC]")


def is_slow(name):
    if "test_stress_more_features" in name:
        return not any(own in name for own in _WIDE)
    if any(f"[{own}]" in name for own in _RELATIVES) and any(own in name for own in _COSTLY_POINTS):
        return True
    return any(own in name for own in _LONG)
