"""Converting the published weights of all-MiniLM-L6-v2, an embedding model, into a GGUF file."""

from pathlib import Path

import gguf
from safetensors.numpy import load_file

from chatscript.providers.local.gguf_conversion import GGUF_FILE, WEIGHTS_FILE, open_gguf_writer


def convert_minilm(directory: Path, name: str) -> Path:
    """Convert the config, tokenizer and weights in `directory`, and return the new GGUF file's path."""
    with open_gguf_writer(directory, name, "bert") as (writer, config, tokenizer):
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_token_type_count(config["type_vocab_size"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)

        token_ids = tokenizer["model"]["vocab"]
        special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
        tokens = sorted(token_ids, key=token_ids.get)
        writer.add_tokenizer_model("bert")
        writer.add_token_list(
            [token if token in special_tokens else _convert_token(token) for token in tokens]
        )
        writer.add_token_types(
            [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
        )

        gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
        for tensor_name, tensor in load_file(directory / WEIGHTS_FILE).items():
            if not tensor_name.startswith(("pooler.", "embeddings.position_ids")):  # unused by mean pooling
                layer, _, suffix = tensor_name.rpartition(".")
                writer.add_tensor(f"{gguf_names[layer]}.{suffix}", tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return directory / GGUF_FILE


def _convert_token(token: str) -> str:
    """Return `token` as llama.cpp spells it: marked if it begins a word, not if it continues one."""
    return token.removeprefix("##") if token.startswith("##") else f"\N{LOWER ONE EIGHTH BLOCK}{token}"
