"""Public functions outside a conversation, such as `embed`, `image` and `once`. Most of them replay."""
