"""Recipes and training benchmarks."""

from edgecnn.framework import configure_frameworks

configure_frameworks()
