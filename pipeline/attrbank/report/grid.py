"""The page on which a person checks a model's guesses, a question at a time. It needs no server."""

from collections import defaultdict

import numpy as np

from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import ids_by_name
from attrbank.core.labels import restricted
from attrbank.curation.choices import Question, questions_of
from attrbank.curation.questions import Asker
from attrbank.report.pictures import Pictures, render_page, saving

ANSWERS = "answers.csv"
TILES, TILE_SIZE = 30, (160, 240)


def render_grids(bank: BankReader, asker: Asker, asked: dict[str, np.ndarray], pictures: Pictures, command: str) -> str:
    """Render the images that were `asked` about for each attribute as HTML. `command` takes the saved answers."""
    assert bank.phrases is not None
    attributes, logits, decisions = asker.guesses
    questions = questions_of(attributes, *restricted(bank.meta.groups, bank.meta.exclusive, attributes))
    by_question, grids = defaultdict[Question, list[np.ndarray]](list), []
    for attribute, images in asked.items():
        by_question[questions[attribute]].append(images)
    for question, parts in by_question.items():
        images, columns = asker.shuffled(parts), list(map(attributes.index, question.attributes))
        for part in np.array_split(images, -(-len(images) // TILES)):
            ordered = part[question.order(logits[part][:, columns])].tolist()
            grid = {
                "name": question.name,
                "columns": columns,
                "choices": question.choices,
                "phrase": "" if question.is_group else bank.phrases[bank.index(question.name)],
                "images": ordered,
                "guesses": [question.value_of(decisions[row, columns]) for row in ordered],
            }
            grids.append(grid)
    rows, names = sorted({row for images in asked.values() for row in images.tolist()}), distinct_names(bank)
    data = {
        "attributes": attributes,
        "names": {str(row): names[row] for row in rows},
        "ids": ids_by_name(bank, rows),
        "sources": {str(row): pictures.source(row, TILE_SIZE) for row in rows},
        "grids": grids,
    }
    return render_page("grid.html", data=data | saving(ANSWERS, command, data))
