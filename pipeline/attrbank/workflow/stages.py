"""From a data set to a model and a bank. Each `obtain_` function returns one, and whether it was cached."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec.structs import replace as with_fields

from attrbank.bank.builder import FeatureSource, build_bank
from attrbank.bank.plan import planned_bytes
from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.data.check import check_trainable
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.pixels import decoded_pixels
from attrbank.report.tracking import track
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import by_digest, find_cached, obtain
from attrbank.settings.schema import Settings, check_conflicts
from attrbank.settings.values import Flat, to_flat, to_settings, within, without
from attrbank.store.cache import Builder
from attrbank.store.files import warn_if_disk_is_short
from attrbank.store.keys import draft_manifest
from attrbank.store.result import Inputs, Manifest, Result
from attrbank.workflow.features import starting_weights
from attrbank.workflow.methods.fine_tuning import FineTuning
from attrbank.workflow.methods.frozen import Frozen
from attrbank.workflow.methods.join import OF_A_MEMBER, Join
from attrbank.workflow.methods.method import Job, Method, Start
from attrbank.workflow.methods.queries import Queries
from attrbank.workflow.rounds import first_round, keep_first_round

METHODS: dict[str, Method] = {"finetune": FineTuning(), "frozen": Frozen(), "queries": Queries(), "join": Join()}


def obtain_model(job: Job) -> tuple[Result, bool]:
    """Train a model, or return the cached one."""
    method, first = METHODS[job.settings.stage1.method], None
    wanted = method.members(job)  # checked before any training
    if first_job := _first_round(job):
        log.info("First round: on train alone, so that choices can be made on validation.")
        first = obtain_model(first_job)[0]
        log.info("Second round: on train and validation.")
    start = Start(first, [each if isinstance(each, Result) else obtain_model(each)[0] for each in wanted])
    return _obtain(job, start.members, partial(method.train, job, start))


def obtain_distributed(job: Job) -> tuple[Result, bool]:
    """As `obtain_model`, in each process under torchrun."""
    method = job.settings.stage1.method
    if method != "finetune":
        raise AttrbankError(f"stage1.method={method} trains no backbone. Leave out torchrun, and use --workers N.")
    with needs_extra("Stage 1"):
        from attrbank.training.distributed import run_distributed
    first_job = _first_round(job)
    start = Start(obtain_distributed(first_job)[0] if first_job else None, [])
    return run_distributed(
        partial(_obtain, job, []),
        partial(decoded_pixels, job.dataset, job.settings, job.request.cache),
        partial(METHODS[method].train, job, start),
        job.settings.run.device,
    )


def cached_model(job: Job) -> Result | None:
    """Return the model that `obtain_model` would, if it need not be made."""
    wanted = METHODS[job.settings.stage1.method].members(job)
    members = [model for each in wanted if (model := each if isinstance(each, Result) else cached_model(each))]
    return find_cached(job.request.cache, _model_draft(job, members)) if len(members) == len(wanted) else None


def _first_round(job: Job) -> Job | None:
    dataset = job.dataset.first_round
    return Job(job.request, first_round(job.settings), dataset) if dataset else None


def _obtain(job: Job, members: list[Result], train: Builder) -> tuple[Result, bool]:
    request, draft = job.request, _model_draft(job, members)

    def build(output: Path, scratch: Path) -> None:
        known = digest_images(job.dataset)
        check_trainable(job.dataset, known, job.settings)
        train(output, scratch)
        known.write(output)

    model, reused = obtain(request, draft, build)
    track([model], job.settings.run.log, request.cache.path)
    return model, reused


def _model_draft(job: Job, members: list[Result]) -> Manifest:
    digests = [member.manifest.digest for member in members]
    inputs = with_fields(starting_weights(job.settings), data=job.dataset.fingerprint, members=digests)
    draft = draft_manifest("stage1", job.settings, inputs, job.request.preset | job.request.recipe)
    return _of_dataset(draft, job.dataset)


def bank_draft(model: Manifest, settings: Settings, recipe: Flat | None = None) -> Manifest:
    """The manifest of the bank that these settings extract from a model."""
    draft = draft_manifest("stage2", settings, with_fields(model.inputs, upstream=model.digest), recipe)
    return with_fields(draft, upstream=model.key)


def _of_dataset(draft: Manifest, dataset: Dataset) -> Manifest:
    locations = {"data": str(dataset.root.absolute())}
    return with_fields(draft, label_files=dataset.label_file_digests(), locations=locations)


def obtain_bank(job: Job, model: Result, recipe: Flat) -> tuple[Result, bool]:
    """Extract a model's bank, or return the cached one."""
    draft = _of_dataset(bank_draft(model.manifest, job.settings, recipe), job.dataset)

    def build(output: Path, scratch: Path) -> None:
        if first_job := _first_round(job):
            keep_first_round(_first_bank(first_job, recipe), output)
        digest_images(job.dataset).write(output)
        member_banks = [_member_bank(job, digest) for digest in model.manifest.inputs.members]
        METHODS[job.settings.stage1.method].extract(job, model, member_banks, output, scratch)

    return obtain(job.request, draft, build)


def obtain_bank_of(
    request: Request, settings: Settings, dataset: Dataset, source: FeatureSource, inputs: Inputs
) -> tuple[Result, bool]:
    """Build the bank of a source that has no model, or return the cached one. `inputs.data` must identify both."""
    settings = to_settings(to_flat(settings) | {"model.backbone": "imported", "stage2.passes": 0})

    def build(output: Path, _scratch: Path) -> None:
        assert dataset.split is not None
        needed, _ = planned_bytes(dataset.labels, dataset.split, settings.stage2, source.dim, 0)
        warn_if_disk_is_short(output, needed, "The bank", "Lower stage2.max_plain_rows.")
        build_bank(output, dataset, source, settings.stage2)
        if dataset.digests:  # answers then know its rows by their pictures
            digest_images(dataset).write(output)

    return obtain(request, draft_manifest("bank import", settings, inputs, request.recipe), build)


def _first_bank(job: Job, recipe: Flat) -> Result:
    model = cached_model(job)
    if model is None:
        raise AttrbankError(
            "With data.train_on=train+val, the bank needs the first round's model too, and that is not in the cache. "
            f"Run `{job.request.command('stage1')}`."
        )
    return obtain_bank(job, job.request.cache.hold(model), recipe)[0]


def _member_bank(job: Job, digest: str) -> Result:
    """A member's bank under the joined model's stage-2 settings, so that all have the same rows."""
    model = by_digest(job.request.cache, "model", digest)
    if model is None:
        raise AttrbankError(f"A member of this model is not in the cache. Run `{job.request.command('stage1')}`.")
    own = within(model.manifest.settings, "data", *OF_A_MEMBER) | within(job.request.stated, "stage2")
    settings = to_settings(without(to_flat(job.settings), "refit") | own)
    check_conflicts(settings)
    member_job = Job(replace(job.request, force=False), settings, job.dataset)
    return obtain_bank(member_job, model, model.manifest.settings)[0]
