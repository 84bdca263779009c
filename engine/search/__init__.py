"""The search itself. It knows nothing of vLLM, transformers or media."""
