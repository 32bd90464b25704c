"""The tokenizer of a model of bytes, whose directory has no tokenizer.json."""

import os
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedConfig, TokenizersBackend
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.utils import cached_file

from .config import BYTE_VOCAB_SIZE

# Batches need a padding token, and there is no spare id. NUL as its own text keeps each id equal to
# its byte, which a name such as "<pad>" would not.
_NUL = "\0"
BYTE_VOCABULARY = {piece if byte else _NUL: byte for byte, piece in bytes_to_unicode().items()}

_HUB_OPTIONS = "cache_dir", "local_files_only", "revision", "subfolder", "token"


def create_byte_tokenizer(**options: Any) -> TokenizersBackend:
    """Each id is a byte of the UTF-8 text. NUL is both the padding and the EOS token."""
    tokenizer = Tokenizer(models.BPE(BYTE_VOCABULARY, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    options = {"pad_token": _NUL, "eos_token": _NUL} | options
    return TokenizersBackend(tokenizer_object=tokenizer, **options)


class MSGLATokenizer:
    """AutoTokenizer calls this for a directory whose files name no tokenizer class."""

    @staticmethod
    def from_pretrained(name: str | os.PathLike[str], **options: Any) -> TokenizersBackend:
        """As in C++, tokens are bytes if there is no tokenizer.json and vocab_size is 256."""
        hub_options = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
        config, _ = PreTrainedConfig.get_config_dict(name, **hub_options)
        if config.get("vocab_size") != BYTE_VOCAB_SIZE or cached_file(
            name, "tokenizer.json", _raise_exceptions_for_missing_entries=False, **hub_options
        ):
            return TokenizersBackend.from_pretrained(name, **hub_options, **options)
        public_options = {key: value for key, value in options.items() if not key.startswith("_")}
        return create_byte_tokenizer(name_or_path=str(name), **public_options)
