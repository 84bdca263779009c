"""The page: a document and scripts of its own, on Gradio's server, uploads and queue."""
