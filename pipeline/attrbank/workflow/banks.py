"""The bank or head that a command works on: a data set's own as it stands now, or a named one as it is."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.answers.file import Answer
from attrbank.answers.labels import Labels
from attrbank.answers.questions import BlindQuestions
from attrbank.bank.answered import labels_of
from attrbank.bank.matching import rows_in
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST
from attrbank.core.messages import log
from attrbank.data.dataset import Dataset
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.resolve import refusals
from attrbank.resolve.data_match import DataMatcher, Match
from attrbank.resolve.datasets import Current, additions_of, record_of, say_how_many, stated_labels
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import (
    Choice,
    announce,
    bank_behind,
    choose_result,
    named_head,
    refit_of,
    snapshots_of,
)
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat
from attrbank.store.result import Result
from attrbank.workflow.datasets import prepare_dataset
from attrbank.workflow.features import cached_features
from attrbank.workflow.methods.method import Job
from attrbank.workflow.snapshots import weights_of, with_images, with_labels
from attrbank.workflow.stages import obtain_bank, obtain_model


@dataclass(frozen=True)
class Snapshot:
    result: Result
    grown_from: Result  # the bank that was there before this command added any images
    stated: np.ndarray | None = None  # the labels that the data set's files now give, unless the bank was named
    answers: int = 0  # how many stand in it


@dataclass(frozen=True)
class Stages:
    """Each stage's result, with whether it was cached."""

    model: tuple[Result, bool]
    bank: tuple[Result, bool]
    snapshot: Snapshot


def run_stages(request: Request, current: Current, recipe: Flat) -> Stages:
    """Obtain a data set's model, its bank, and that bank as the data set stands."""
    job = Job(request, current.settings, current.core)
    model = obtain_model(job)
    bank = obtain_bank(job, model[0], recipe)
    return Stages(model, bank, _as_it_stands(request, bank[0], DataMatcher(request), current))


def choose_bank(request: Request, uses: tuple[str, ...] = ()) -> Choice:
    """Return the bank to work on. The command goes on with the settings whose names start as in `uses`."""
    return choose_snapshot(request, uses)[0]


def choose_snapshot(request: Request, uses: tuple[str, ...] = (), to_correct: bool = False) -> tuple[Choice, Snapshot]:
    """As `choose_bank`. A bank `to_correct` needs only the data set's pictures, whose labels may have been edited."""
    choice, snapshot = _choose(request, uses, to_correct)
    announce(request, choice, uses)
    return choice, snapshot


def choose_head(request: Request) -> Choice:
    """Return the head that `--from` names, or else the refit that the usual options describe."""
    choice = named_head(request)
    if choice is None:
        choice = refit_of(request, _choose(request, (), False)[0])
    elif bank := bank_behind(request, choice.result.manifest):
        _warn_of_later_answers(request, bank, choice.data)
    announce(request, choice, ())
    return choice


def _choose(request: Request, uses: tuple[str, ...], to_correct: bool) -> tuple[Choice, Snapshot]:
    choice = _cached_or_first_bank(request, to_correct)
    source = choice.result
    if request.bank or request.from_key:
        if not to_correct:
            _warn_of_later_answers(request, source, choice.data)
        return choice, Snapshot(source, source)
    request, match = replace(request, force=False), Match(choice.resolved["data"])
    settings = _with_standing_phrases(request, choice.settings)
    has_other_phrases = settings.data.phrases != source.manifest.settings["data.phrases"]
    if has_other_phrases or (match == Match.PICTURES and settings.data.phrases):
        log.info("The data set's pictures or phrases have changed, so its bank is made again from stored features.")
        current = prepare_dataset(request, settings, choice.data.root_of(source.manifest))
        earlier = [source, *snapshots_of(request.cache, source)][-1]
        stages = run_stages(replace(request, preset=choice.recipe), current, choice.recipe)
        snapshot = replace(stages.snapshot, grown_from=earlier)
    else:
        snapshot = _as_it_stands(request, source, choice.data, _current(request, choice, match))
    choice.resolved["bank"] = snapshot.result.key
    if snapshot.answers:
        choice.resolved["answers"] = snapshot.answers
    return replace(choice, result=snapshot.result, settings=settings), snapshot


def _cached_or_first_bank(request: Request, to_correct: bool) -> Choice:
    """A described data set may have features and no bank, as the app leaves it. Its bank is then made."""
    try:
        return choose_result(request, "bank", to_correct)
    except refusals.NothingCached:
        settings, record = request.settings(), request.record
        if not (settings.data.phrases and record and record.arrivals and cached_features(request, settings)):
            raise
    log.info("The data set has no bank yet, so one is made from stored features.")
    request = replace(request, force=False)
    run_stages(request, prepare_dataset(request, settings), request.preset | request.recipe)
    return choose_result(request, "bank", to_correct)


def _current(request: Request, choice: Choice, match: Match) -> Current | None:
    """Return the data set that a bank was matched with, if its files are here."""
    manifest = choice.result.manifest
    if match == Match.NAME:
        return None
    current = choice.data.current_for(manifest)
    if match != Match.CONTENT or manifest.upstream is None:
        return current
    if current.has_unrecorded_strangers():  # the matching drew their splits without the backbone's features
        return prepare_dataset(request, current.settings, current.whole.root)
    current.remember()
    return current


def _with_standing_phrases(request: Request, settings: Settings) -> Settings:
    """Put the data set's recorded phrases in place of a bank's, unless the command states its own."""
    record, data = request.record, settings.data
    if not (record and record.was_described) or settings.stage1.method != "queries" or "data.phrases" in request.stated:
        return settings
    then, now = ({name.rpartition(GROUP_MARK)[0] for name in each} for each in (data.phrases, record.phrases))
    exclusive = [group for group in dict.fromkeys(data.exclusive + record.exclusive) if group not in then - now]
    return with_fields(settings, data=with_fields(data, phrases=record.phrases, exclusive=exclusive))


def _as_it_stands(request: Request, source: Result, data: DataMatcher, current: Current | None) -> Snapshot:
    """Give a bank the images that came later, the names and labels of the data set's files, and all its answers."""
    request, file, made = replace(request, force=False), request.answers, BankReader(source)
    record = current.record if current else request.record or record_of(request, request.settings())
    has_images = bool(current and current.whole.has_any_image())
    later = additions_of(record, made.meta.attributes) | (current.later() if current and has_images else {})
    batches = [later[arrival] for arrival in sorted(later)] if made.meta.feature == "attribute" else []
    _check_answers_are_here(request, source, data)
    start = grown_from = source
    if (batches or file.rows(Answer)) and (known := data.images_of(source)):
        start, grown_from = with_images(request, source, known, batches)
    bank = BankReader(start) if start is not source else made
    if not (file.rows(Answer) or has_images or start.manifest.base):
        return Snapshot(start, grown_from)
    labels, names = (
        bank_labels(request, start, data),
        _names_in_files(bank, current.whole if has_images and current else None),
    )
    latest, stated = labels.latest(file.rows(Answer)), stated_in_files(bank, current.whole if current else None)
    # A label that has been edited in the file counts once `relabel` has recorded it, or the stages have run on it.
    labels = labels.as_stated(np.where(latest.exists, stated, labels.stated))
    count, labels = labels.count(latest), labels.after(latest)
    say_how_many(count, file)
    if start.manifest.inputs.added == source.manifest.inputs.added and _holds(request, made, labels, names):
        return Snapshot(source, source, stated if current else None, count)
    result = with_labels(request, start, labels, None if names is None else names.tolist())[0]
    return Snapshot(result, grown_from, stated if current else None, count)


def stated_in_files(bank: BankReader, dataset: Dataset | None) -> np.ndarray:
    """Return the labels that a data set's files now give a bank's images. Those that it lacks keep their first."""
    stated = bank.first_labels
    if dataset and dataset.attributes == bank.meta.attributes:
        rows = rows_in(dataset, bank, by_digest=dataset.has_any_image())
        stated[rows >= 0] = dataset.labels[rows[rows >= 0]]
    return stated


def _names_in_files(bank: BankReader, dataset: Dataset | None) -> np.ndarray | None:
    if dataset is None or bank.names is None or bank.meta.feature == "external":
        return bank.names
    rows = rows_in(dataset, bank, by_digest=True)
    return np.where(rows >= 0, np.array(dataset.images, object)[rows], bank.names)


def _holds(request: Request, bank: BankReader, labels: Labels, names: np.ndarray | None) -> bool:
    pairs = [
        (bank.labels, labels.standing),
        (bank.cannot_tell(), labels.cannot_tell),
        (bank.is_confirmed(), labels.confirmed),
        (bank.label_weights(), weights_of(request, bank, labels)),
    ]
    return all(np.array_equal(*pair) for pair in pairs) and bool(np.all(bank.names == names))


def bank_labels(request: Request, bank: Result, data: DataMatcher) -> Labels:
    """Return the labels that a bank holds, with the digests by which the answers file knows its pictures."""
    return labels_of(BankReader(bank), request.answers, data.images_of(bank))


def dataset_weights(request: Request, dataset: Dataset, is_described: bool, test_alone: bool) -> np.ndarray | None:
    """Return the weights in a score of a data set's labels, which are those that stand. None means 1 for all.

    With `test_alone`, an attribute with weights is scored on test: its other labels were picked to be learnt from.
    """
    if not (file := request.answers).rows(Answer):
        return None
    labels, is_test = stated_labels(file, dataset), np.asarray(dataset.split) == TEST
    latest = labels.latest(file.rows(Answer))
    labels = replace(labels.after(latest), stated=np.where(latest.exists, latest.stated, labels.stated))
    weights = BlindQuestions(file, labels, is_test).weights(is_described)
    weights[np.ix_(~is_test, ((weights != 1) & (weights > 0)).any(axis=0) & test_alone)] = 0
    return weights


def later_answers(request: Request, bank: Result, data: DataMatcher) -> int:
    """Count the answers about a bank's pictures that would change it."""
    if not request.answers.rows(Answer):
        return 0
    labels = bank_labels(request, bank, data)
    latest = labels.latest(request.answers.rows(Answer))
    return int(np.count_nonzero(labels.differences(labels.after(latest)) & ~latest.is_implied))


def has_current_scores(request: Request, head: Result) -> bool:
    """Return whether a head was scored on the data set that a request names, with the labels that stand now."""
    bank, data = bank_behind(request, head.manifest), DataMatcher(request)
    if bank is None or bank.manifest.upstream is None:
        return False
    return data.match(bank) in (Match.CONTENT, Match.ANSWERS) and not later_answers(request, bank, data)


def _warn_of_later_answers(request: Request, bank: Result, data: DataMatcher) -> None:
    if count := later_answers(request, bank, data):
        log.warning(
            f"The bank {bank.key} lacks {count:,} later answers that {request.answers.path} has. "
            "To use them, name the data set with --dataset, and leave out --from and --bank."
        )


def _check_answers_are_here(request: Request, source: Result, data: DataMatcher) -> None:
    """Refuse to go on without answers that a snapshot shows to exist, as where a cache was copied without them."""
    usual = [each for each in [source, *snapshots_of(request.cache, source)] if each.manifest.base]
    usual = [each for each in usual if not each.manifest.is_experiment]
    if not (usual and request.has_usual_answers):
        return
    labels = bank_labels(request, usual[-1], data)
    is_answered = labels.as_stated(labels.stated).differences(labels)
    if is_answered.any() and not labels.latest(request.answers.rows(Answer)).exists_or_withdrawn[is_answered].any():
        raise refusals.answers_missing(request, usual[-1], int(is_answered.sum()))
