"""What 100 answers an attribute are worth through the app's routes, beside four rounds of `suggest`.

usage: python benchmarks/app_loop.py TABLE PHRASES [--cache DIR]

The table, as words.py takes it, stands in for the person who answers. Its test labels teach nothing.
"""

import argparse
import logging
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fastapi.testclient import TestClient

import attrbank
from attrbank.app.routes import teaching_app
from attrbank.app.session import Session
from attrbank.curation.questions import BLIND_SHARE
from measure import timed
from words import ROUND_ANSWERS, ROUNDS, Table


def through_suggest(table, options):
    attrbank.run_all(**options)
    is_known = table.known([])

    def one_round():
        asked = attrbank.suggest_labels(count=ROUND_ANSWERS, **options)
        for image, attribute in zip(asked["images"], asked["reasons"], strict=True):
            is_known[table.rows[image], table.attributes.index(attribute)] = True
        attrbank.relabel_bank(table.write("given.csv", is_known), **options)

    seconds, _ = timed(one_round, ROUNDS)
    print(f"suggest: mAP {refit_map(table, options):.2f}; a round of all attributes takes {seconds:.1f} s", flush=True)


def refit_map(table, options):
    head = attrbank.run_all(**options)
    scores = table.scores(head, head["stage2"]["path"])
    return table.mean("AP", scores.logits, scores.labels)


def through_app(table, options):
    """Score it with as many taught as `suggest` leaves after its blind questions, and then with all 100."""
    with TemporaryDirectory() as folder, closing(Session(options, Path(folder))) as session:
        client = TestClient(teaching_app(session, "token"), "http://127.0.0.1/token/")
        while session.loading.is_running or session.reading.is_running:
            time.sleep(0.2)

        def one_round():
            for column, attribute in enumerate(table.attributes):
                tiles = client.get("grid", params={"attribute": attribute, "count": ROUND_ANSWERS}).json()["tiles"]
                given = {t["pictures"][0]: ("no", "yes")[table.labels[table.rows[t["name"]], column]] for t in tiles}
                client.post("answers", json={"attribute": attribute, "answers": given}).raise_for_status()

        def own_map():
            rows, columns = np.argsort([table.rows[name] for name in session.ready.crops.dataset.images]), []
            for attribute in table.attributes:
                with session.teacher(attribute) as teacher:
                    columns.append(teacher.guesses.logits[rows[table.test], 0])
            return table.mean("AP", np.transpose(columns), table.labels[table.test])

        taught = 0
        for rounds in (round(ROUNDS * (1 - BLIND_SHARE)), round(ROUNDS * BLIND_SHARE)):
            seconds, _ = timed(one_round, rounds)
            taught += rounds * ROUND_ANSWERS
            print(f"app, {taught} taught: mAP {own_map():.2f}; a round of all attributes takes {seconds:.1f} s")
    print(f"refit of the app's answers: mAP {refit_map(table, options):.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("phrases")
    parser.add_argument("--cache", default="cache")
    arguments = parser.parse_args()
    logging.getLogger("attrbank").setLevel(logging.ERROR)
    with TemporaryDirectory() as temporary:
        table = Table(arguments.table, Path(temporary))
        blank = table.write("blank.csv", table.known([]))
        shared = {"dataset": blank, "data": table.root, "config": arguments.phrases, "cache": arguments.cache}
        through_app(table, shared | {"answers": table.folder / "app.sqlite"})
        through_suggest(table, shared | {"answers": table.folder / "suggest.sqlite"})
