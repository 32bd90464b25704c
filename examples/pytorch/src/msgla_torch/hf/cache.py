"""The layers' states, with the interface that transformers' `generate` uses."""

from typing import Any

from torch import Tensor

from ..cache import Cache


class MSGLACache(Cache):
    """Its size does not depend on the number of tokens, and it cannot be rolled back."""

    is_compileable = False
    is_croppable = False

    def __init__(self) -> None:
        super().__init__()
        self._token_count = 0

    def update(self, recurrent_state: Tensor, layer_idx: int, **options: Any) -> None:
        """The option `offset` counts the tokens that the layer has just read, with padding."""
        super().update(recurrent_state, layer_idx)
        if layer_idx == 0:
            self._token_count += options["offset"]

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._token_count

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Sequence i becomes a copy of sequence beam_idx[i]."""
        for layer in self._layers:
            if (state := layer["recurrent_state"]) is not None:
                layer["recurrent_state"] = state.index_select(0, beam_idx.to(state.device))
