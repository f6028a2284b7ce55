// The three views that show a grid: the model's guesses, the answers that stand, and the suspect ones.
import { addressOf, button, counted, key, number, pictureOf, progress, quiet, withMoment } from "./parts.js";
import { get } from "./server.js";
import { element, tile } from "./tiles.js";

const NO_ANSWER = "withdrawn";
const LEAST_LOOK_MS = 500;  // a grid cannot be confirmed sooner, so a second Enter confirms none that nobody saw
const [LEAST_TILES, MOST_TILES] = [8, 40];
const [BAR_HEIGHT, BELOW_PICTURE] = [36, 58];  // in pixels

const toAll = (entries, valueOf) => Object.fromEntries(entries.flatMap(entry => entry.pictures.map(id => [id, valueOf(entry)])));

// An entry is a tile as the server sent it. Its `answer` is what a person has said, and its `value` what it shows until then.
class Grid {
  node = element("div", { className: "tiles" });
  entries = [];

  constructor(app, question, areGuesses) {
    Object.assign(this, { app, question, areGuesses, attribute: question.attributes[0].name });
    this.node.classList.toggle("tracks", app.state.has_tracks);
  }

  show(entries) {
    this.entries = entries;
    this.node.classList.remove("waiting");
    this.node.replaceChildren(...entries.map(entry => {
      const made = tile({
        name: entry.name,
        sources: entry.pictures.map(pictureOf),
        choices: this.question.choices,
        first: entry.value,
        answer: () => entry.answer,
        onAnswer: answer => this.give([entry], () => answer),
      });
      made.addEventListener("keydown", event => {
        if (event.key !== "Delete") return;
        this.give([entry], () => NO_ANSWER);
        this.show(this.entries.filter(other => other !== entry));
      });
      return withMoment(made, entry);
    }));
    this.markUnsaved();
  }

  give(changed, answerOf, isUntouched = false) {
    const { entries } = this, earlier = changed.map(entry => entry.answer);
    const before = toAll(changed, entry => entry.answer ?? (this.areGuesses ? NO_ANSWER : entry.value));
    changed.forEach(entry => { entry.answer = answerOf(entry); });
    const restore = () => {
      changed.forEach((entry, place) => { entry.answer = earlier[place]; });
      this.onRestore?.();
      this.show(entries);
    };
    return this.app.give(this.attribute, toAll(changed, entry => entry.answer), before, restore, isUntouched);
  }

  // Resolves to whether the server could be reached.
  confirm() {
    const untouched = this.entries.filter(entry => !entry.answer);
    return untouched.length ? this.give(untouched, entry => entry.value, true) : this.app.outbox.send();
  }

  // The number of tiles in as many whole rows as the screen has room for.
  fitting() {
    const style = getComputedStyle(this.node), across = style.gridTemplateColumns.split(" ").length;
    const room = innerHeight - this.node.getBoundingClientRect().top - scrollY - BAR_HEIGHT;
    const rows = Math.floor(room / (parseFloat(style.getPropertyValue("--picture")) + BELOW_PICTURE));
    return across * Math.min(Math.max(rows, Math.ceil(LEAST_TILES / across)), Math.floor(MOST_TILES / across));
  }

  markUnsaved() {
    const unsaved = this.app.outbox.pictures(this.attribute);
    this.entries.forEach((entry, place) => this.node.children[place].classList.toggle("unsaved", entry.pictures.some(id => unsaved.has(id))));
  }
}

// A grid that a person checks and then confirms, after which `fetchTiles` gives the next.
function checkedGrid(app, question, areGuesses, fetchTiles, whenEmpty) {
  const grid = new Grid(app, question, areGuesses), status = element("span", { className: "quiet" }), empty = element("div");
  const caption = element("span"), confirm = button(caption, next, "primary");
  const bar = element("div", { className: "bar", hidden: true }, status, confirm);
  let latest = 0, hasSeenAll = false;
  confirm.id = "confirm";
  confirm.append(" ", key("Enter"));

  // A guess that has not been on the screen cannot be confirmed, so until then the button scrolls.
  function look() {
    const last = grid.node.lastElementChild?.querySelector(".face");
    hasSeenAll ||= !last || last.getBoundingClientRect().bottom <= bar.getBoundingClientRect().top + 1;
    caption.textContent = hasSeenAll ? "These are right" : "Show the rest";
  }

  async function load() {
    const own = ++latest;
    confirm.disabled = true;
    try {
      await app.outbox.send();
      const tiles = await fetchTiles();
      if (own !== latest) return;
      grid.show(tiles);
      bar.hidden = !tiles.length;
      empty.replaceChildren(...(tiles.length ? [] : whenEmpty()));
      scrollTo(0, 0);
      hasSeenAll = false;
      look();
    } catch (error) {
      grid.node.classList.remove("waiting");
      app.say(error.message);
    }
    setTimeout(() => { if (own === latest) confirm.disabled = false; }, LEAST_LOOK_MS);
  }

  async function next() {
    if (!hasSeenAll) {
      scrollBy(0, innerHeight / 2);
      confirm.disabled = true;
      setTimeout(() => { confirm.disabled = false; }, LEAST_LOOK_MS);
      return look();
    }
    const own = ++latest;
    confirm.disabled = true;
    grid.node.classList.add("waiting");
    const isReached = await grid.confirm();
    if (own !== latest) return;
    if (isReached && !app.outbox.pictures(grid.attribute).size) return load();
    grid.node.classList.remove("waiting");
    confirm.disabled = false;
  }

  grid.onRestore = () => {
    latest += 1;
    confirm.disabled = bar.hidden = false;
    empty.replaceChildren();
  };
  const onKey = event => {
    const isOnControl = event.target.matches("a, button:not(.face)");
    if (event.key.startsWith("Arrow") && !event.target.closest(".tile")) grid.node.querySelector(".face")?.focus();
    if (event.key !== "Enter" || isOnControl) return;
    event.preventDefault();
    if (!confirm.disabled && !bar.hidden) next();
  };
  return { grid, load, status, nodes: [grid.node, empty, bar], onKey, onScroll: look, onOutbox: () => grid.markUnsaved() };
}

function keysOf(question) {
  const choices = question.attributes.length > 1 ? [key("1"), "–", key(String(Math.min(question.choices.length, 9)))] : [key("Y"), " ", key("N")];
  return element("span", { className: "keys" }, " Keys: arrows move, ", ...choices, " ", key("U"), " answer, ", key("Z"), " undoes.");
}

export function teachView(app, question) {
  const attribute = question.attributes[0].name;
  const fetchTiles = async () => (await get("grid", { attribute, count: view.grid.fitting() })).tiles;
  const whenEmpty = () => [element("p", {}, "Every training crop that is ready has an answer. ", element("a", { href: addressOf("measure", attribute) }, "Measure it"))];
  const view = checkedGrid(app, question, true, fetchTiles, whenEmpty);
  let ready = app.state.ready;
  view.load();
  return {
    ...view,
    nodes: [quiet("These are the guesses it is least sure of. Tap the wrong ones, and again if you cannot tell.", keysOf(question)), ...view.nodes],
    onState() {
      const { taught } = app.state.questions.find(each => each.attributes[0].name === attribute);
      view.status.replaceChildren(`${counted(taught, "crop")} taught. `, element("a", { href: addressOf("quality", attribute) }, "Is it good yet?"));
      if (app.state.ready > ready && !view.grid.entries.length) view.load();
      ready = app.state.ready;
      view.onScroll();  // a notice above it may have gone
    },
  };
}

export function answersView(app, question) {
  const grid = new Grid(app, question, false), count = element("p", { id: "summary" }), more = button("Show more", load);
  more.hidden = true;

  async function load() {
    try {
      await app.outbox.send();
      const { tiles, total } = await get("answers", { attribute: grid.attribute, start: grid.entries.length });
      grid.show([...grid.entries, ...tiles]);
      count.textContent = total ? `${number(grid.entries.length)} of ${number(total)}, the newest first.` : "There is no answer yet.";
      more.hidden = grid.entries.length >= total;
    } catch (error) { app.say(error.message); }
  }

  load();
  const withdraws = element("span", { className: "keys" }, " ", key("Delete"), " takes one back.");
  return { nodes: [quiet("Tap an answer to change it.", keysOf(question), withdraws), count, grid.node, more], onOutbox: () => grid.markUnsaved() };
}

export function suspectsView(app, question) {
  const fetchTiles = async () => (await get("suspects", { attribute: question.attributes[0].name })).tiles;
  const view = checkedGrid(app, question, false, fetchTiles, () => [element("p", { id: "summary" }, "No label is in doubt.")]);
  const look = button("Look for suspects", () => app.change("jobs/audit").catch(error => app.say(error.message)));
  const status = element("div");
  let isLoaded = false;
  return {
    ...view,
    nodes: [quiet("Labels that the pictures most like them speak against. Tap those that are wrong.", keysOf(question)), look, status, ...view.nodes],
    onState() {
      const { jobs, loading } = app.state, { audit } = jobs, isDone = Boolean(audit && !audit.is_running && !audit.error);
      look.disabled = loading.is_running || Object.values(jobs).some(job => job.is_running);
      status.replaceChildren(...(audit?.is_running ? [quiet(...progress(audit))] : audit?.error ? [element("p", { className: "error" }, audit.error)] : []));
      if (isDone && !isLoaded) view.load();
      isLoaded = isDone;
    },
  };
}
