"""Converting Whisper's weights to CTranslate2's 8-bit format, without its converter, which needs torch."""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from ctranslate2.specs import WhisperSpec
from numpy.typing import NDArray
from safetensors.numpy import load_file

from chatscript.providers.local.download import download_file
from chatscript.providers.local.models import LocalModel

Weights = dict[str, NDArray[np.float32]]


def build_archive(model: LocalModel, directory: Path) -> Path:
    """Download and convert `model` in `directory`. Return one archive, which can be moved atomically."""
    config, generation, tokenizer = (
        json.loads(download_file(model.repo, f"{name}.json", directory).read_bytes())
        for name in ("config", "generation_config", "tokenizer")
    )
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _set_weights(spec, load_file(download_file(model.repo, "model.safetensors", directory)))
    token_ids = tokenizer["model"]["vocab"] | {
        token["content"]: token["id"] for token in tokenizer["added_tokens"]
    }
    spec.register_vocabulary(sorted(token_ids, key=token_ids.get))
    spec.register_file(str(directory / "tokenizer.json"))
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())
    spec.validate()
    spec.optimize("int8")

    output_directory = directory / "converted"
    output_directory.mkdir(exist_ok=True)
    (output_directory / "tokenizer.json").unlink(missing_ok=True)  # a killed process may have left it
    spec.save(str(output_directory))
    with ZipFile(archive_path := directory / "model.zip", "w") as archive:
        for path in output_directory.iterdir():
            archive.write(path, path.name)
    return archive_path


def _set_weights(spec: Any, weights: Weights) -> None:
    def set_layer(target: Any, *names: str) -> None:
        """Concatenate the layers `names` into `target`. A key projection has no bias, so it gets zeros."""
        matrices = [weights[f"model.{name}.weight"] for name in names]
        biases = [weights.get(f"model.{name}.bias", np.zeros(len(matrices[0]), np.float32)) for name in names]
        weight, bias = ("gamma", "beta") if names[0].endswith("norm") else ("weight", "bias")
        setattr(target, weight, np.concatenate(matrices))
        setattr(target, bias, np.concatenate(biases))

    def set_attention(target: Any, name: str, *groups: str) -> None:
        set_layer(target.layer_norm, f"{name}_layer_norm")
        for linear, group in zip(target.linear, (*groups, "out"), strict=True):
            set_layer(linear, *(f"{name}.{part}_proj" for part in group.split()))

    set_layer(spec.encoder.conv1, "encoder.conv1")
    set_layer(spec.encoder.conv2, "encoder.conv2")
    embeddings = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings
    for stack_name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"model.{stack_name}.embed_positions.weight"]
        set_layer(stack.layer_norm, f"{stack_name}.layer_norm")
        for index, layer in enumerate(stack.layer):
            name = f"{stack_name}.layers.{index}"
            set_attention(layer.self_attention, f"{name}.self_attn", "q k v")
            if stack_name == "decoder":
                set_attention(layer.attention, f"{name}.encoder_attn", "q", "k v")
            set_layer(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            set_layer(layer.ffn.linear_0, f"{name}.fc1")
            set_layer(layer.ffn.linear_1, f"{name}.fc2")
