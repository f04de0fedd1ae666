"""The env client: runs emulators, for training and for evaluation."""
