"""Postcards: a model describes a scene, an image model paints it, and then paints it again by night.

    chatscript run scripts/postcards.py

It needs an API key, and pays for four images. A rerun is free, and a new town pays only for its own two.
"""

from chatscript import Conversation, image

for town in ["Bergen", "Valparaíso"]:
    writer = Conversation(f"postcards/{town.lower()}")
    writer.user(f"Describe a view of {town} for a painter, in one sentence.")
    [day] = image(f"A watercolour postcard. {writer.assistant()}", size="1536x1024", quality="low")
    [night] = image("The same view by night.", source=day, size="1536x1024", quality="low")
    print(day, night, sep="\n")
