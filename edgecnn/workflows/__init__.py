"""One function for each command. Each returns a frozen result, and raises `EdgeCnnError`s."""

from edgecnn.framework import configure_frameworks

configure_frameworks()
