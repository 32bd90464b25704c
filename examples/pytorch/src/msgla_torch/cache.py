"""The layers' states between calls."""

from torch import Tensor


class Cache:
    """The part of flash-linear-attention's Cache that a layer uses; either class works.

    cache[layer_idx]["recurrent_state"] has a row of opaque bytes for each sequence. A call without
    gradients changes it in place, so take a snapshot with copy.deepcopy.
    """

    def __init__(self) -> None:
        self._layers: list[dict[str, Tensor | None]] = []

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, layer_idx: int) -> dict[str, Tensor | None]:
        return self._layers[layer_idx]

    def update(self, recurrent_state: Tensor, layer_idx: int, **_: object) -> None:
        while len(self._layers) <= layer_idx:
            self._layers.append({"recurrent_state": None})
        self._layers[layer_idx]["recurrent_state"] = recurrent_state

    def reset_sequences(self, selection: Tensor) -> None:
        """Restarts the sequences that `selection` has as indices, or as a boolean mask."""
        for layer in self._layers:
            if (state := layer["recurrent_state"]) is not None:
                state[selection] = 0
