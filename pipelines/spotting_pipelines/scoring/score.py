"""Reads a lake of images into Parquet results on Ray Data. Each image gets exactly one row."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Unpack

from spotting.errors import SpotError
from spotting.io import files, scratch
from spotting.models.folder import DEFAULT_MODEL
from spotting.options import Options, OptionValues
from spotting_pipelines.execution.fleet import Fleet
from spotting_pipelines.execution.progress import Progress, no_progress
from spotting_pipelines.scoring import image_tables, lake_names
from spotting_pipelines.scoring.done import Done
from spotting_pipelines.scoring.job import Job
from spotting_pipelines.scoring.lakes import Lake
from spotting_pipelines.scoring.lease import lease
from spotting_pipelines.scoring.plan import Plan
from spotting_pipelines.scoring.provenance import Provenance
from spotting_pipelines.scoring.store import Writer
from spotting_pipelines.tracking.registry import find_model


@dataclass(frozen=True, slots=True, kw_only=True)
class Scored:
    """Of a lake's `images`, this job read `read`: `errors` could not be decoded, and `with_unread` have unread text.

    `older` rows of the folder are from another release. A sample leaves `left` images, which would take about
    `seconds_left` on `workers`.
    """

    images: int
    skipped_files: int
    read: int
    errors: int
    words: int
    with_unread: int
    older: int
    model: str
    seconds: float
    workers: int
    left: int
    seconds_left: float
    tracking_fault: str | None = None


def score(
    lake: str,
    out: str,
    model: str = DEFAULT_MODEL,
    *,
    column: str | None = None,
    keep: Sequence[str] = (),
    retry_errors: bool = False,
    rescore: bool = False,
    moved_from: str | None = None,
    sample: int | None = None,
    fleet: Fleet = Fleet(),  # noqa: B008
    progress: Progress = no_progress,
    **options: Unpack[OptionValues],
) -> Scored:
    """Read the images that have no row under `out`, or have changed since their row was made."""
    began, folder, out = time.monotonic(), find_model(model), files.absolute(out)
    chosen, source = Options.of(folder.config, options), Lake(lake, out, column, keep)
    with lease(out) as check_lease:
        files.remove_unfinished(out)
        scratch.sweep()
        provenance = Provenance.of(out, folder, chosen, list(set(keep)))
        find_done = partial(Done, provenance, retry_errors=retry_errors, rescore=rescore)
        done = find_done()
        if not moved_from:
            source.rename(lake_names.known_name(source.root, done.examples))
        schema = image_tables.result_schema(source.open().kept)
        make_writer = partial(Writer, provenance, check_lease=check_lease, schema=schema)
        done = _under_present_names(source, moved_from, done, find_done, make_writer)
        lake_names.require_unmoved(source.root, done.examples, out)

        provenance.record_start(rescore)
        writer = make_writer(done)
        writer.conform(may_drop_columns=rescore)
        plan = Plan(
            source, done, writer.count_parts, skip=source.skipped.add, column=source.column, lists_tars=bool(sample)
        )
        with closing(plan):
            job = Job(plan, writer, folder, chosen, source.kept, fleet, progress)
            job.run(sample)
        if not (left := plan.missing - job.finished):
            writer.drop_leftovers()
            if rescore:
                provenance.record_rescored()
    # A file with no extension gets a row whatever it is, so that row alone shows no image.
    if not plan.images or not (source.has_named_images or done.good or job.read > job.errors or left):
        unknown = f", and {plan.images:,} in no known format" if plan.images else ""
        raise SpotError(f"{source.location}: holds no images; it has {source.skipped}{unknown}")
    scored = Scored(
        images=plan.images + job.read - job.finished,
        skipped_files=source.skipped.count,
        read=job.read,
        errors=job.errors,
        words=job.words,
        with_unread=job.with_unread,
        older=writer.older,
        model=provenance.model,
        seconds=round(time.monotonic() - began, 1),
        workers=job.workers,
        left=left,
        seconds_left=round(left * job.busy_seconds / max(job.finished * job.workers, 1), 1),
    )
    return _tracked(scored, {"lake": source.location, "out": out, **provenance.settings}) if job.read else scored


def _under_present_names(
    lake: Lake, moved_from: str | None, done: Done, find_done: Callable[[], Done], make_writer: Callable[[Done], Writer]
) -> Done:
    """Renames the rows that know this lake's files by other paths."""
    names = {} if lake.lists_paths else lake_names.links_into(lake.root, done.examples)
    if moved_from:
        names[files.absolute(moved_from)] = lake.root
    for old, new in names.items():
        make_writer(done).move(old, new)
        done = find_done()
    return done


def _tracked(scored: Scored, settings: dict[str, Any]) -> Scored:
    from spotting_pipelines.tracking import tracking

    try:
        tracking.log_scoring(asdict(scored), settings)
    except tracking.FAULTS as error:  # The results do not depend on MLflow.
        return replace(scored, tracking_fault=str(error))
    return scored
