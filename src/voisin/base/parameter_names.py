"""The command-line option name of each estimator parameter whose option is named differently."""

OPTION_NAMES = {
    "feature_weights": "weight",
    "groups": "group",
    "n_neighbors": "k",
    "prototypes_per_class": "prototypes",
    "random_state": "seed",
    "scale": "scaling",
    "scoring": "score",
    "weights": "vote",
}
