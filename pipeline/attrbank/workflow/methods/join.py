"""`stage1.method=join`: the models that `model.members` names, made as usual, under one head."""

from dataclasses import replace
from pathlib import Path

from attrbank.bank.builder import build_bank
from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError
from attrbank.extraction.joined import JoinedSource
from attrbank.resolve.resolver import by_key
from attrbank.settings.schema import check_conflicts
from attrbank.settings.values import (
    assignments,
    find_toml,
    is_preset_name,
    read_settings,
    to_flat,
    to_settings,
    within,
    without,
)
from attrbank.store.files import write_json
from attrbank.store.records import HISTORY, SPEC, NetworkSpec
from attrbank.store.result import Result
from attrbank.workflow.methods.method import Job, Method, Start

OF_A_MEMBER = ("model", "stage1", "stage2.lr")  # what its own recipe decides
UNJOINED = {"model.members": [], "stage1.method": "finetune"}


class Join(Method):
    def members(self, job: Job) -> list[Job | Result]:
        return [_member(job, name) for name in job.settings.model.members]

    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        members = [member.read_json(SPEC, NetworkSpec) for member in start.members]
        spec = NetworkSpec(
            backbone=" + ".join(member.backbone for member in members),
            height=max(member.height for member in members),
            width=sum(member.width for member in members),
            mean=[0.0] * 3,  # each member normalises its own view
            std=[1.0] * 3,
            pooled_dim=sum(member.pooled_dim for member in members),
            feature_dim=sum(member.feature_dim for member in members),
            projection="joined",
            attributes=job.dataset.attributes,
            members=members,
        )
        for model, member, names in zip(start.members, members, spec.weight_files(), strict=True):
            for name, target in zip(member.weight_files()[0], names, strict=True):
                model.share(name, output / target)
        write_json(output / SPEC, spec)
        write_json(output / HISTORY, [])

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        source = JoinedSource(model, [BankReader(bank) for bank in member_banks])
        build_bank(output, job.dataset, source, job.settings.stage2)


def _member(job: Job, name: str) -> Job | Result:
    request, settings = job.request, job.settings
    model = None if is_preset_name(name, "recipes") else by_key(request.cache, name, "model")
    recipe = model.manifest.settings if model else read_settings(find_toml(name, "recipes")[0])
    own = within(recipe, *OF_A_MEMBER)
    if own.get("stage1.method") == "join":
        raise AttrbankError(f"model.members: {name} is itself joined. Name its members instead.")
    stated = {key: value for key, value in within(request.stated, "model", "stage1").items() if key not in UNJOINED}
    if overruled := {key: value for key, value in stated.items() if own.get(key, value) != value}:
        raise AttrbankError(
            f"model.members: {name} has its own {', '.join(overruled)}, so {assignments(overruled)} would be ignored. "
            "Run `attrbank stage1` for that member with your settings, and put its key in model.members."
        )
    if model and model.manifest.inputs.data == job.dataset.fingerprint:
        return model
    if model and recipe["data.train_on"] == settings.data.train_on:  # or else it stands for its other round
        raise AttrbankError(f"model.members: {name} was made from other images, labels or splits than these.")
    member = to_settings(to_flat(settings) | UNJOINED | own)
    check_conflicts(member)
    # With its own recipe's later stages, and with no --force: it is a result in its own right.
    own_request = replace(request, recipe=without(recipe, "data") | within(request.recipe, "data"), force=False)
    return Job(own_request, member, job.dataset)
