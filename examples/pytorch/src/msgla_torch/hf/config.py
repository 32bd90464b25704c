"""config.json as a transformers config."""

from typing import Any

from transformers import PreTrainedConfig

from ..config import RULES, resolve_config

BYTE_VOCAB_SIZE = 256

# The paper's defaults for the keys that have none in the library's table.
_DEFAULTS = {
    "num_hidden_layers": 24,
    "initializer_range": 0.02,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


class MSGLAConfig(PreTrainedConfig):
    """The arguments are the keys of config.json, which follow the same rules as in C++."""

    model_type = "ms_gla"

    def __init__(self, use_cache: bool = True, **keys: Any) -> None:
        if keys.get("vocab_size") == BYTE_VOCAB_SIZE:  # a model of bytes has no special tokens
            keys = {"bos_token_id": None, "eos_token_id": None} | keys
        keys = _DEFAULTS | keys
        for key, value in _resolve_language_model(keys).items():
            keys[key] = keys.get(key, RULES[key].get("default")) if value is None else value
        super().__init__(**keys)
        self.use_cache = use_cache

    def resolve_keys(self) -> dict[str, Any]:
        """The result of `resolve_config` for the attributes, which may have been changed."""
        return _resolve_language_model(self.to_dict())


def _resolve_language_model(keys: dict[str, Any]) -> dict[str, Any]:
    config = resolve_config(keys)
    if config["model_type"] != MSGLAConfig.model_type or not config["vocab_size"]:
        raise ValueError("needs model_type ms_gla, num_hidden_layers and vocab_size > 0")
    return config
