"""POST /embeddings. Texts that share words get similar vectors."""

import re
from array import array
from base64 import b64encode
from math import hypot
from zlib import crc32

from .replies import Failure, Raw, RequestRejected

DIMENSIONS = 256


def embed_bag_of_words(text):
    counts = [0.0] * DIMENSIONS
    for word in re.findall(r"\w+", text.lower()) or [text]:
        counts[crc32(word.encode()) % DIMENSIONS] += 1
    norm = hypot(*counts)
    return [count / norm for count in counts]


def create_embeddings(server, request):
    request.api, body = "embeddings", request.body
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    token_counts = [len(text.encode()) // 4 + 1 for text in texts]
    if "embed" not in body["model"]:
        raise RequestRejected("You are not allowed to generate embeddings from this model", status=403)
    if not 1 <= len(texts) <= 2048 or not all(texts) or sum(token_counts) > 300_000:
        raise RequestRejected("'$.input' is invalid.", param="input")
    if max(token_counts) > 8192:
        raise RequestRejected("This model's maximum context length is 8192 tokens.")
    data = []
    for index, text in enumerate(texts):
        if isinstance(vector := server.embedder(text), Failure):
            return vector
        if body.get("encoding_format") == "base64":
            vector = b64encode(array("f", vector).tobytes()).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    usage = {"prompt_tokens": sum(token_counts), "total_tokens": sum(token_counts)}
    # Reversed, because the API guarantees order only through `index`.
    return Raw({"object": "list", "data": data[::-1], "model": body["model"], "usage": usage})
