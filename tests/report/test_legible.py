"""What the static pages must show with no hover, on a desktop and on a phone."""

import pandas as pd
import pytest

import attrbank
from helpers import SMALL_NETWORK, cli, dataset_of, is_on_screen, opened, scrolls_sideways, siglip_options, write_rows

pytestmark = pytest.mark.parametrize("page", ["desktop", "phone"], indirect=True)

FOLDER = "north_gate_camera_2024_05_17/<b>recording_of_the_afternoon"
# A text is whole if it is drawn, and lies within every box around it that would cut it off.
WHOLE_TEXTS = """root => {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range(), texts = [];
  while (walker.nextNode()) {
    range.selectNode(walker.currentNode);
    const text = range.getBoundingClientRect();
    let isWhole = text.width > 0;
    for (let holder = walker.currentNode.parentElement; holder; holder = holder.parentElement) {
      const box = holder.getBoundingClientRect();
      const sticksOut = text.left < box.left - 0.5 || text.right > box.right + 0.5 || text.bottom > box.bottom + 0.5;
      isWhole &&= !sticksOut || getComputedStyle(holder).overflow === "visible";
    }
    if (isWhole) texts.push(walker.currentNode.data.trim());
  }
  return texts;
}"""


def whole_texts(page, selector="body"):
    page.add_style_tag(content='body { font-family: "DejaVu Sans" }')  # Linux's usual font, and a wide one
    return set(page.locator(selector).evaluate(WHOLE_TEXTS))


def names_of_pictures(page, selector):
    return set(page.locator(f"{selector} img").evaluate_all("images => images.map(image => image.alt)"))


@pytest.fixture(scope="module")
def unidentified(trained, tmp_path_factory):
    """The options of a model on images with long names and no identities."""
    folder = tmp_path_factory.mktemp("long")
    (folder / FOLDER).mkdir(parents=True)
    table = pd.read_csv(trained.dataset.root / "labels.csv")[["image", "split", "hat", "backpack"]]
    names = [f"{FOLDER}/{row:06d}.jpg" for row in table.index]
    for old, new in zip(table["image"], names, strict=True):
        (folder / new).write_bytes((trained.dataset.root / old).read_bytes())
    table.assign(image=names).to_csv(folder / "labels.csv", index=False)
    options = {"dataset": folder / "labels.csv", "cache": folder / "cache"}
    attrbank.run_all(settings=SMALL_NETWORK, **options)
    return options


@pytest.mark.slow
def test_the_report_names_its_photos_and_asks_for_identities(unidentified, page):
    attrbank.write_report(**unidentified)
    noise, names = opened(page, "report.html"), names_of_pictures(page, "#mistakes")
    assert len(names) > 6 and names <= whole_texts(page, "#mistakes")
    assert "figure on new people, give the table a column named identity" in page.inner_text("#weak")
    assert not scrolls_sideways(page) and not noise


@pytest.mark.slow
def test_the_review_page_names_its_card_its_neighbours_and_its_answers(unidentified, page):
    first, second, *_ = attrbank.audit_labels(top=5, out="review.html", **unidentified)["suspects"]
    noise = opened(page, "review.html")
    page.keyboard.press("y")
    near = names_of_pictures(page, "#near")
    assert len(near) == 4 and near | {second["image"]} <= whole_texts(page, "#card")
    assert first["image"] in whole_texts(page, "#history")
    assert is_on_screen(page, page.locator(".answers")) and not scrolls_sideways(page) and not noise


@pytest.mark.slow
def test_heat_maps_are_named_in_the_report_and_on_their_page(queried, page):
    options = siglip_options(queried.cache)
    attrbank.write_report(**options)
    opened(page, "report.html")
    dataset = dataset_of(**options)
    assert len(whole_texts(page, "#heat-maps") & set(dataset.images)) == page.locator("#heat-maps img").count() > 0
    attrbank.export_model("model", **options)
    cli("predict", "model", dataset.path(0), "--heat-maps", "looked.html")
    opened(page, "looked.html")
    assert str(dataset.path(0)) in whole_texts(page) and not scrolls_sideways(page)


@pytest.mark.slow
def test_the_gallery_cuts_no_rank_or_name_and_marks_what_does_not_match(unidentified, page):
    rows = [[f"{FOLDER}/{n:06d}.jpg", 0.612 if n < 12 else 0.0000123, f"{FOLDER}.mp4"] for n in range(120)]
    write_rows("people.csv", ["image", "p(hat)", "video"], rows)
    images = unidentified["dataset"].parent
    cli("search", "people.csv", "--where", "hat", "--top", 120, "--images", images, "--out", "found.html")
    noise, texts = opened(page, "found.html"), whole_texts(page, "ol")
    assert {f"{rank}." for rank in range(1, 121)} | {row[0] for row in rows} | {f"{FOLDER}.mp4"} <= texts
    assert page.inner_text("#verdict") == "12 of 120 rows match."
    assert (
        page.locator(".rank :last-child").all_inner_texts() == ["match score 0.612"] * 12 + ["no match: 1.23e-05"] * 108
    )
    assert not scrolls_sideways(page) and not noise
