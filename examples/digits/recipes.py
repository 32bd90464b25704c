"""The trials of the comparison, equally many for each model. docs/digits.md has the protocol."""

from typing import Any

from classifiers import make_gru, make_stack
from stream_training import Recipe


def _make_stack_recipe(learning_rate: float, weight_decay: float = 0.1, **options: Any) -> Recipe:
    defaults = {"hidden_size": 32, "num_hidden_layers": 2, "weight_gain": 0.5, "min_gate_bias": 0}
    return Recipe(make_stack, defaults | options, learning_rate, weight_decay)


def _make_gru_recipe(learning_rate: float, weight_decay: float = 0.1, **options: Any) -> Recipe:
    return Recipe(make_gru, {"layer_count": 1} | options, learning_rate, weight_decay)


_COARSE: dict[str, Any] = {
    "min_gate_bias": -6,
    "use_short_conv": True,
    "feature_map": "sigmoid",
    "scales": [2, 4],
    "expand_k": 1,
    "expand_v": 2,
}

TRIALS = {
    "msgla": [
        _make_stack_recipe(0.01),
        _make_stack_recipe(0.01, min_gate_bias=-6, use_short_conv=True),
        _make_stack_recipe(0.01, min_gate_bias=-6, use_short_conv=True, feature_map="sigmoid"),
        _make_stack_recipe(0.02, min_gate_bias=-12, use_short_conv=True, weight_gain=1),
        _make_stack_recipe(0.007, **_COARSE),
        _make_stack_recipe(0.007, **_COARSE, num_hidden_layers=3),
        _make_stack_recipe(0.01, min_gate_bias=-6, use_short_conv=True, norm_eps=1),
        _make_stack_recipe(0.015, **_COARSE, num_hidden_layers=3, norm_eps=1, weight_gain=1),
        _make_stack_recipe(0.01, **_COARSE, num_hidden_layers=3, norm_eps=1, weight_gain=0.25),
    ],
    "GRU": [
        _make_gru_recipe(0.01),
        _make_gru_recipe(0.01, projection_size=32),
        _make_gru_recipe(0.01, layer_count=2),
        _make_gru_recipe(0.02),
        _make_gru_recipe(0.02, projection_size=32, dropout=0.2),
        _make_gru_recipe(0.02, weight_decay=0.4),
        _make_gru_recipe(0.02, layer_count=2),
        _make_gru_recipe(0.01, projection_size=64),
        _make_gru_recipe(0.04, weight_decay=0.03),
    ],
}

STACK_RECIPE = TRIALS["msgla"][5]  # the trial with the best validation score
