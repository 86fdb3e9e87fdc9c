"""Converting SmolLM2's published weights into an 8-bit GGUF file for llama.cpp."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (registers bfloat16, the type of the weights, with numpy)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from chatscript.core.events import Progress
from chatscript.core.messages import Json
from chatscript.core.run import emit

CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE = "config.json", "tokenizer.json", "model.safetensors"
GGUF_FILE = "model.gguf"
Q8 = gguf.GGMLQuantizationType.Q8_0


def convert_smollm(directory: Path, name: str) -> Path:
    """Convert the config, tokenizer and weights in `directory`, and return the new GGUF file's path."""
    with open_gguf_writer(directory, name, "llama") as (writer, config, tokenizer):
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
        _add_tokenizer(writer, config, tokenizer)
        _write_tensors(writer, config, directory / WEIGHTS_FILE, f"Converting {name}")
    return directory / GGUF_FILE


@contextmanager
def open_gguf_writer(
    directory: Path, name: str, architecture: str
) -> Iterator[tuple[gguf.GGUFWriter, Json, Json]]:
    """Yield a writer with the metadata common to all architectures, the config and the tokenizer."""
    config, tokenizer = (
        json.loads((directory / file).read_bytes()) for file in (CONFIG_FILE, TOKENIZER_FILE)
    )
    with closing(gguf.GGUFWriter(directory / GGUF_FILE, architecture)) as writer:
        writer.add_name(name)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        yield writer, config, tokenizer


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    token_ids = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.get)
    control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in control_tokens else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _write_tensors(writer: gguf.GGUFWriter, config: Json, weights_path: Path, label: str) -> None:
    """Write the index first, from shapes alone, so that only one tensor is in memory at a time."""
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(weights_path, "numpy", backend="pread") as weights:
        names = weights.keys()
        for name in names:
            shape = weights.get_slice(name).get_shape()
            quantization = _get_quantization_type(shape)
            size = int(np.prod(gguf.quant_shape_to_byte_shape(shape, quantization)))
            gguf_name = gguf_names[name.removesuffix(".weight")] + ".weight"
            writer.add_tensor_info(gguf_name, shape, np.dtype(np.float32), size, quantization)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done_count, name in enumerate(names, start=1):
            tensor = weights.get_tensor(name).astype(np.float32)
            if name.endswith("q_proj.weight"):
                tensor = _interleave_rows(tensor, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                tensor = _interleave_rows(tensor, config["num_key_value_heads"])
            writer.write_tensor_data(gguf.quantize(tensor, _get_quantization_type(tensor.shape)))
            emit(Progress(label, done_count, len(names)))


def _get_quantization_type(shape: tuple[int, ...]) -> gguf.GGMLQuantizationType:
    """Return Q8 for a matrix. llama.cpp requires the norm vectors in full precision."""
    return Q8 if len(shape) == 2 else gguf.GGMLQuantizationType.F32


def _interleave_rows(matrix: NDArray[np.float32], head_count: int) -> NDArray[np.float32]:
    """Reorder `matrix` for rotary embeddings: the source pairs a head's halves, and GGUF adjacent rows."""
    return matrix.reshape(head_count, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)
