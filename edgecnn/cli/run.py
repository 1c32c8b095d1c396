from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def run(
    data: options.Data = None,
    device: options.Device = "local",
    threads: options.Threads = 1,
    latency: options.LatencyBudget = None,
    max_size: options.SizeBudget = None,
    minutes: options.Minutes = None,
    limit: options.Limit = None,
    max_drop: options.MaxDrop = None,
    prune: options.Prune = None,
    model: options.Model = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    weights: options.Weights = None,
    pretrained: options.Pretrained = None,
    freeze: options.Freeze = None,
    teacher: options.Teacher = None,
    group_by: options.GroupBy = None,
    split_from: options.SplitFrom = None,
    recipe: options.Recipe = None,
    tensorboard: options.TensorBoard = None,
    out: options.Out = None,
    resume: options.Resume = False,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Train, export to int8 and benchmark, in one go. With a budget, find the best that fits."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_run
        from edgecnn.recipes import load_recipe
        from edgecnn.runs.searches import Budget
        from edgecnn.workflows import run as workflow

        given = load_recipe(
            recipe,
            data=data,
            model=model,
            size=size,
            epochs=epochs,
            seed=seed,
            weights=weights,
            pretrained=pretrained,
            freeze=freeze,
            teacher=teacher,
            tensorboard=tensorboard,
            group_by=group_by,
            split_from=split_from,
            out=out,
            export={"max_drop": max_drop, "prune": prune},
        )
        given.warn_if_a_sweep()
        result = workflow.run(
            given.data,
            given.train,
            given.export,
            budget=Budget(latency, max_size, minutes),
            device=device,
            threads=threads,
            limit=limit,
            out=given.out,
            resume=resume,
            force=force,
        )
        screen.show(result, show_run)
