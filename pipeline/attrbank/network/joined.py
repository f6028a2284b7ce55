"""Several networks as one. Their features stand end to end, and stage 1's logit is the mean of theirs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attrbank.network.network import Network
from attrbank.network.queries import QueryNetwork
from attrbank.network.tower import Encoded, Tower
from attrbank.store.records import NetworkSpec


class JoinedNetwork(nn.Module):
    """Its input holds each member's own view of the image, side by side, so that nothing is resized twice."""

    def __init__(self, spec: NetworkSpec, members: Sequence[Network | QueryNetwork]) -> None:
        super().__init__()
        self.spec, self.members, self.backbone = spec, list(members), nn.ModuleList(members)

    @property
    def device(self) -> torch.device:
        return self.members[0].device

    @property
    def towers(self) -> list[Tower]:
        return list(self.members)

    def encode(self, pixels: Tensor, layers: Sequence[int] = ()) -> Encoded:
        views = pixels.float().split([member.spec.width for member in self.members], dim=2)
        parts = [member.encode(view[:, : member.spec.height]) for member, view in zip(self.members, views, strict=True)]
        return Encoded(
            pooled=torch.cat([part.pooled for part in parts], dim=1),
            features=torch.cat([part.features for part in parts], dim=2),
            logits=torch.stack([part.logits for part in parts]).mean(dim=0),
            maps={},
            heat_maps=next((part.heat_maps for part in parts if part.heat_maps is not None), None),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encode(pixels).logits


AnyNetwork = Network | QueryNetwork | JoinedNetwork
