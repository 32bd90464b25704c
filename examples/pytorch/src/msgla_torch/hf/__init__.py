"""Importing this package registers the model type ms_gla with transformers' auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from .cache import MSGLACache
from .config import MSGLAConfig
from .model import MSGLABlock, MSGLAForCausalLM, MSGLAModel
from .tokenizer import MSGLATokenizer, create_byte_tokenizer

__all__ = [
    "MSGLABlock",
    "MSGLACache",
    "MSGLAConfig",
    "MSGLAForCausalLM",
    "MSGLAModel",
    "create_byte_tokenizer",
]

AutoConfig.register(MSGLAConfig.model_type, MSGLAConfig)
AutoModel.register(MSGLAConfig, MSGLAModel)
AutoModelForCausalLM.register(MSGLAConfig, MSGLAForCausalLM)
AutoTokenizer.register(MSGLAConfig, MSGLATokenizer)
