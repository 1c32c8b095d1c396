from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def train(
    data: options.Data = None,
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
    """Train a classifier or a detector on a folder of photos."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_train
        from edgecnn.recipes import load_recipe
        from edgecnn.workflows import train as workflow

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
        )
        given.warn_if_a_sweep()
        result = workflow.train(given.data, given.train, out=given.out, resume=resume, force=force)
        screen.show(result, show_train)
