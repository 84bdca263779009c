"""mmbeam's page, Gradio API and command line."""
