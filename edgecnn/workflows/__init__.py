"""One function for each command. Each returns a frozen result, and raises `EdgeCnnError`s."""

from edgecnn.framework import configure_tensorflow

configure_tensorflow()
