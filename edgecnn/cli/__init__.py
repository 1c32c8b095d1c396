"""Typer commands: parse, call one workflow, render. Workflows are imported late, for `--help`."""
