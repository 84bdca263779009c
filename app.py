"""What `python app.py` and Hugging Face Spaces start. The same as `mmbeam serve`."""

import sys

from mmbeam_ui.cli import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
