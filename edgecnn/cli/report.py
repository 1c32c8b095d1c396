from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def report(
    run: options.RunFolder = None, as_json: options.Json = False, verbose: options.Verbose = False
) -> None:
    """Draw a run's report.html again."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.workflows import report as workflow

        screen.show(workflow.report(run), lambda out, done: out.print(f"Wrote {done.report}."))
