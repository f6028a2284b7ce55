// Blind questions. They come one at a time and show no guess, so those that get an answer are a fair sample.
import { addressOf, button, key, picture, pictureOf, quiet } from "./parts.js";
import { post } from "./server.js";
import { answerOfKey, CANNOT_TELL, element, withCannotTell } from "./tiles.js";

const LEAST_LOOK_MS = 120;  // a quicker answer is a second click on the last question

export function measureView(app, question) {
  const attribute = question.attributes[0].name, isGroup = question.attributes.length > 1;
  const stage = element("div", { className: "blind" });
  let tiles = [], place = 0, shownAt = 0;

  function show() {
    const shown = tiles[place];
    shownAt = performance.now();
    if (!shown) {
      const choices = [element("a", { className: "button primary", href: addressOf("quality", attribute) }, "See how good it is")];
      const text = tiles.length ? "That was the last of this round." : "Every held-out crop that is ready has an answer.";
      if (tiles.length) choices.push(button("Another round", load));
      return stage.replaceChildren(element("h2", {}, text), element("div", { className: "row" }, ...choices));
    }
    const buttons = withCannotTell(question.choices).map(({ value, text }, number) => {
      const made = element("button", { type: "button" }, `${text} `, key(value === CANNOT_TELL ? "U" : isGroup ? String(number + 1) : text[0].toUpperCase()));
      made.dataset.choice = value;
      made.addEventListener("click", () => give(value));
      return made;
    });
    stage.replaceChildren(
      element("h2", {}, `${question.name}?`), picture(shown), element("div", { className: "row" }, ...buttons),
      element("progress", { max: tiles.length, value: place }), element("span", { className: "quiet", id: "place" }, `${place + 1} of ${tiles.length}`),
    );
    if (tiles[place + 1]) new Image().src = pictureOf(tiles[place + 1].pictures[0]);
  }

  function give(value) {
    if (!tiles[place] || performance.now() - shownAt < LEAST_LOOK_MS) return;
    const earlier = [tiles, place], [id] = tiles[place].pictures;
    app.give(attribute, { [id]: value }, { [id]: "withdrawn" }, () => { [tiles, place] = earlier; show(); });
    place += 1;
    show();
  }

  async function load() {
    try {
      await app.outbox.send();
      [tiles, place] = [(await post("blind", { attribute })).tiles, 0];
      show();
    } catch (error) { app.say(error.message); }
  }

  load();
  return {
    nodes: [quiet("These people are held out, and no guess is shown. Your answers score the model, and never teach it."), stage],
    onKey(event) {
      const value = answerOfKey(event, question.choices);
      if (value) give(value);
    },
  };
}
