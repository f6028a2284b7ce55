"""The page on which a person checks a model's guesses, an attribute at a time. It needs no server."""

import numpy as np

from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import ids_by_name
from attrbank.curation.questions import Questions
from attrbank.report.pictures import Pictures, render_page, saving

ANSWERS = "answers.csv"
TILES, TILE_SIZE = 30, (160, 240)


def render_grids(bank: BankReader, asked: list[Questions], pictures: Pictures, command: str) -> str:
    """Render questions as HTML, with their pictures inline. `command` takes the saved answers."""
    assert bank.phrases is not None
    grids = [
        {
            "attribute": number,
            "phrase": bank.phrases[bank.index(questions.attribute)],
            "images": questions.images[part].tolist(),
            "guesses": questions.guesses[part].tolist(),
        }
        for number, questions in enumerate(asked)
        for part in np.array_split(np.arange(len(questions.images)), -(-len(questions.images) // TILES))
    ]
    rows, names = sorted({row for each in asked for row in each.images.tolist()}), distinct_names(bank)
    data = {
        "attributes": [each.attribute for each in asked],
        "names": {str(row): names[row] for row in rows},
        "ids": ids_by_name(bank, rows),
        "sources": {str(row): pictures.source(row, TILE_SIZE) for row in rows},
        "grids": grids,
    }
    return render_page("grid.html", data=data | saving(ANSWERS, command, data))
