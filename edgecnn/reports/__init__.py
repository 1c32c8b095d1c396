"""Self-contained HTML pages: for a run, an audit and a comparison."""
