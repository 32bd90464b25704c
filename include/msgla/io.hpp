// Checkpoints: weights and tokenizers from Hugging Face directories, and safetensors files.
#pragma once

#include "msgla/core/push_macros.inc"

#include "msgla/io/json_lines.hpp"
#include "msgla/io/load.hpp"
#include "msgla/io/packed.hpp"
#include "msgla/io/safetensors.hpp"
#include "msgla/io/save.hpp"
#include "msgla/io/stored_format.hpp"
#include "msgla/io/text_file.hpp"
#include "msgla/io/token_file.hpp"
#include "msgla/io/tokenizer.hpp"
#include "msgla/io/training_checkpoint.hpp"

#include "msgla/core/pop_macros.inc"
