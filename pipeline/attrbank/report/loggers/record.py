"""What a tracker is told of one result."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Record:
    name: str  # such as refit-3c101c2f9ab0
    settings: dict[str, str]
    figures: dict[str, float] = field(default_factory=dict)  # by such names as refit/test/mA
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # steps and values
