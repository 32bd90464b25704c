"""The language model, with the class and tensor names of the paper's code."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast
from transformers.modeling_utils import slice_logits_to_keep
from transformers.utils import can_return_tuple
from transformers.utils.output_capturing import capture_outputs

from ..block import Block
from ..module import get_recent_mask
from ..operators import get_host_offsets
from .cache import MSGLACache
from .config import MSGLAConfig


class MSGLABlock(GradientCheckpointingLayer, Block):
    pass


class MSGLAPreTrainedModel(PreTrainedModel):
    """The inherited initialization draws from the distributions of the C++ InitialValues."""

    config: MSGLAConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules: ClassVar = ["MSGLABlock"]
    _can_record_outputs: ClassVar = {"hidden_states": MSGLABlock}
    _input_embed_layer = "embeddings"

    @classmethod
    def from_pretrained(
        cls, name: Any, *arguments: Any, output_loading_info: bool = False, **options: Any
    ) -> Any:
        """Raises where transformers would give a missing tensor of the backbone random values."""
        model, info = super().from_pretrained(name, *arguments, output_loading_info=True, **options)
        prefix = "" if model.base_model is model else f"{cls.base_model_prefix}."
        if missing_keys := [key for key in info["missing_keys"] if key.startswith(prefix)]:
            raise ValueError(f"{name}: tensor {min(missing_keys)} is missing")
        return (model, info) if output_loading_info else model


class MSGLAModel(MSGLAPreTrainedModel):
    """The embeddings, the decoder blocks and the final norm."""

    _keys_to_ignore_on_load_unexpected: ClassVar = [r"^lm_head\.weight$"]

    def __init__(self, config: MSGLAConfig) -> None:
        super().__init__(config)
        keys = config.resolve_keys()
        self.embeddings = nn.Embedding(keys["vocab_size"], keys["hidden_size"])
        self.layers = nn.ModuleList(MSGLABlock(keys, i) for i in range(keys["num_hidden_layers"]))
        self.norm = nn.RMSNorm(keys["hidden_size"], keys["norm_eps"])
        self.gradient_checkpointing = False
        self.post_init()

    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: MSGLACache | None = None,
        use_cache: bool | None = None,
        position_ids: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        past_key_values: MSGLACache | None = None,
        **_: Any,
    ) -> BaseModelOutputWithPast:
        """`past_key_values` is the paper's name for `cache`, which is continued in place.

        `cu_seqlens` packs sequences into one row. So do `position_ids` that restart, if there is
        neither a mask nor a cache; they have no other effect.
        """
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("pass exactly one of input_ids and inputs_embeds")
        hidden_states = self.embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        cache = past_key_values if cache is None else cache
        offsets = get_host_offsets(cu_seqlens, None)  # synchronizes once, not in each layer
        if offsets is None and attention_mask is None and cache is None:
            offsets = _find_packed_offsets(position_ids)
        if use_cache is None:
            use_cache = self.config.use_cache and not self.training and offsets is None
        cache = self._prepare_cache(cache, use_cache)
        if attention_mask is not None and cache is not None:
            attention_mask = get_recent_mask(attention_mask, hidden_states.shape[1])
        if attention_mask is not None:
            attention_mask = attention_mask.bool().contiguous()  # once, not in each layer
        for block in self.layers:
            hidden_states = block(
                hidden_states,
                attention_mask=attention_mask,
                past_key_values=cache,
                use_cache=cache is not None,
                cu_seqlens=offsets,
            )
        return BaseModelOutputWithPast(last_hidden_state=self.norm(hidden_states), cache=cache)

    def _prepare_cache(self, cache: object, use_cache: bool) -> MSGLACache | None:
        is_checkpointing = self.gradient_checkpointing and self.training and torch.is_grad_enabled()
        if cache is None:
            return MSGLACache() if use_cache and not is_checkpointing else None
        if not isinstance(cache, MSGLACache):
            raise TypeError(f"cache is a {type(cache).__name__}, but must be an MSGLACache")
        if is_checkpointing:
            raise ValueError("cache must be None under gradient checkpointing")
        return cache


class MSGLAForCausalLM(MSGLAPreTrainedModel, GenerationMixin):
    _tied_weights_keys: ClassVar = {"lm_head.weight": "model.embeddings.weight"}

    def __init__(self, config: MSGLAConfig) -> None:
        super().__init__(config)
        self.model = MSGLAModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: MSGLACache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        position_ids: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        **options: Any,
    ) -> CausalLMOutputWithPast:
        """As MSGLAModel. `labels` are not shifted, and -100 is ignored."""
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            inputs_embeds=inputs_embeds,
            cache=cache,
            use_cache=use_cache,
            position_ids=position_ids,
            cu_seqlens=cu_seqlens,
            return_dict=True,
            **options,
        )
        logits = self.lm_head(slice_logits_to_keep(outputs.last_hidden_state, logits_to_keep))
        loss = None
        if labels is not None:
            loss = self.loss_function(logits, labels, self.config.vocab_size, **options)
        return CausalLMOutputWithPast(
            loss=loss, logits=logits, cache=outputs.cache, hidden_states=outputs.hidden_states
        )

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        """So `generate` leaves it to `forward` to create the cache."""
        return False

    def _validate_generation_mode(self, generation_mode: Any, *arguments: Any) -> None:
        if generation_mode == "assisted_generation":
            raise ValueError("assisted generation rolls the cache back, which MSGLACache cannot")
        super()._validate_generation_mode(generation_mode, *arguments)


def _find_packed_offsets(position_ids: Tensor | None) -> Tensor | None:
    """The cu_seqlens of positions [batch, time]; None if each row is one sequence."""
    if position_ids is None or position_ids.is_meta:
        return None
    positions = position_ids.cpu()
    restarts = (positions.diff() != 1).nonzero()[:, -1] + 1
    if len(restarts) == 0:
        return None
    if len(positions) != 1:
        raise ValueError(f"position_ids restart, so the batch size must be 1, got {len(positions)}")
    return torch.tensor([0, *restarts.tolist(), positions.shape[1]], dtype=torch.int32)
