"""The embedded backend: transformers' own models under the shared step."""
