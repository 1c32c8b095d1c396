"""Keep the photos that a person should look at after training."""

from edgecnn.data.samples import Samples
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Review
from edgecnn.storage import write_record
from edgecnn.tasks.caution import Probabilities, fit_temperature, tempered
from edgecnn.tasks.mistakes import mistakes, suspect_labels

Scored = tuple[Samples, Probabilities]


def save_review(run: Run, training: Scored, val: Scored, test: Scored) -> None:
    """Validation photos calibrate the model's scores, and the training photos their own."""
    temperatures = [fit_temperature(scores, side.targets) for side, scores in (training, val)]
    sides = [
        (tempered(scores, temperature), side)
        for (side, scores), temperature in zip(
            (training, val, test), (*temperatures, temperatures[1]), strict=True
        )
    ]
    suspects = [suspect for side in sides for suspect in suspect_labels(*side)]
    review = Review(
        mistakes=tuple(mistakes(*sides[-1])),
        suspects=tuple(sorted(suspects, key=lambda suspect: -suspect.score)),
    )
    photos = [photo for _, side in sides for photo in side.photos]
    for gallery in (review.mistakes, review.suspects):
        run.save_thumbnails(gallery, photos)
    write_record(run.review_file, review)
