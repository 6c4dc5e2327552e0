"""Between LlamaIndex's messages, tools and responses and the API's."""
