"""Train one agent. Takes the keys of `rotoc train`: python recipes/train.py preset=quick"""

import sys

from rotoc_torchrl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
