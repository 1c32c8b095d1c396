"""What a teacher asks of its student's photos: the same classes, and test photos that are new."""

from collections import defaultdict
from dataclasses import replace

from edgecnn.bench.held_out import unseen_by_run
from edgecnn.data.classes import unmeasured_classes
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.split import Division, Why
from edgecnn.data.survey import Survey
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest
from edgecnn.runtime.errors import InputError
from edgecnn.settings import TrainSettings
from edgecnn.text import listed


def with_teacher_found(settings: TrainSettings, found: Dataset) -> TrainSettings:
    """Refuses a teacher that cannot teach these photos. Its path then holds from any folder."""
    if not settings.teacher:
        return settings
    record = (teacher := finished_run(settings.teacher)).record()
    if odd := sorted({*record.classes} ^ {*found.classes}):
        raise InputError(
            f"The teacher {teacher.path} has other classes than {found.root}: only one of them has "
            f"{listed(odd)}. Train a teacher on these classes."
        )
    if not (teacher.knows_its_photos or found.has_own_test_split):
        raise InputError(
            f"{teacher.path} learned elsewhere, perhaps from any of these photos. "
            f"Give {found.root} a `test` folder that it has not seen, beside `train`."
        )
    inherited = {"group_by": record.settings.group_by} if record.settings.group_by else {}
    return settings.over(inherited).model_copy(update={"teacher": teacher.path.resolve()})


def without_taught_tests(division: Division, survey: Survey, teacher: Run) -> Division:
    """By the teacher's rules for copies and groups, and by the student's."""
    dataset, tests = division.dataset, division.dataset.side("test")
    unseen = {p.sha256 for p in unseen_by_run(teacher, replace(dataset, photos=tuple(tests)))}
    seen, groups = {entry.sha256 for entry in teacher.manifest().seen}, defaultdict(list)
    for photo in survey.dataset.photos:
        groups[photo.group or photo.sha256].append(photo)
    for together in (*survey.copies, *groups.values()):
        if any(photo.sha256 in seen for photo in together):
            unseen -= {photo.sha256 for photo in together}
    if not unseen:
        raise InputError(
            f"The teacher {teacher.path} has seen every test photo of {dataset.root}. "
            "Give test photos that it has not seen, or train a teacher on this split."
        )
    taught: dict[Photo, Why] = {photo: "taught" for photo in tests if photo.sha256 not in unseen}
    kept = replace(dataset, photos=tuple(p for p in dataset.photos if p not in taught))
    return Division(kept, division.left_out | taught, unmeasured_classes(kept))


def with_inheritance(manifest: Manifest, teacher: Run) -> Manifest:
    own = {entry.sha256 for entry in manifest.seen}
    inherited = tuple(entry for entry in teacher.manifest().seen if entry.sha256 not in own)
    return replace(manifest, inherited=inherited, inherited_unknown=not teacher.knows_its_photos)


def check_same_teacher(settings: TrainSettings, run: Run) -> None:
    """On resuming. The run's split was made for what its first teacher had seen."""
    if not settings.teacher:
        return
    teacher, manifest = finished_run(settings.teacher), run.manifest()
    if (
        {*teacher.record().classes} != {*run.record().classes}
        or not run.record().settings.teacher
        or with_inheritance(replace(manifest, inherited=()), teacher) != manifest
    ):
        raise InputError(
            f"{teacher.path} is not the teacher that {run.path} was started with. "
            "Say where that one is with --teacher, or start a new run."
        )
