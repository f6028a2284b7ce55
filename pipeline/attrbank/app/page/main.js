// The frame of the page: the server's state, what is unsaved, undo, and which view the address names.
import { answersView, suspectsView, teachView } from "./grids.js";
import { findView } from "./find.js";
import { measureView } from "./measure.js";
import { Outbox } from "./outbox.js";
import { addressOf, button, counted, number, progress, quiet } from "./parts.js";
import { qualityView } from "./quality.js";
import { get, post } from "./server.js";
import { takeView } from "./take.js";
import { element, onPress } from "./tiles.js";

const POLL_MS = 1000;
const TABS = {
  teach: ["Teach", teachView],
  measure: ["Measure", measureView],
  quality: ["Is it good yet?", qualityView],
  answers: ["Answers", answersView],
  suspects: ["Suspects", suspectsView],
};
const part = id => document.getElementById(id);
const undoable = [];
let shown = {}, trouble = "", asked = 0;

// What a view is given. A view returns its `nodes`, and may listen with `onState`, `onOutbox`, `onKey` and `onScroll`.
const app = {
  state: undefined,
  outbox: undefined,

  say(text) {
    part("message").hidden = !text;
    part("message").replaceChildren(text ?? "", button("Dismiss", () => app.say(), "plain"));
  },

  // Send answers by picture, where `before` stood. With `areGuesses` they give way to what was said elsewhere since.
  give(attribute, answers, before, restore, areGuesses = false) {
    undoable.push({ batch: { attribute, answers: before, replacing: answers }, restore, view: shown.id });
    return app.outbox.add({ attribute, answers, replacing: areGuesses ? before : {} });
  },

  async change(path, body) {
    asked += 1;
    showState(await post(path, body));
  },
};

function undo() {
  const last = undoable.pop();
  if (!last) return;
  const sent = app.outbox.add(last.batch);
  if (last.view === shown.id) return last.restore();
  app.say(`Undid ${counted(Object.keys(last.batch.answers).length, "answer")} about ${last.batch.attribute}.`);
  sent.then(() => showView(true));
}

function showSaving() {
  const { outbox } = app, unsaved = outbox.pictures().size, [refusal] = outbox.refusals.values();
  part("saving").textContent = unsaved ? `${counted(unsaved, "answer")} not saved` : "All saved";
  part("saving").className = unsaved ? "unsaved" : "";
  part("undo").disabled = !undoable.length;
  const kept = unsaved ? " This browser keeps the unsaved answers, and sends them from there." : "";
  const choices = [button("Try again", () => outbox.sendAgain(), "plain"), button("Discard them", () => outbox.discardRefused(), "plain")];
  const failure = app.state.loading.error ?? app.state.reading?.error;
  fill(part("trouble"), trouble ? [trouble + kept] : refusal ? [`Some answers were not saved. ${refusal}`, ...choices] : failure ? [failure] : []);
  shown.onOutbox?.();
}

// What has not changed is left alone, or a click or the focus would be lost to each poll.
function fill(holder, content) {
  const before = holder.innerHTML, draft = element("div", {}, ...content);
  if (draft.innerHTML !== before) holder.replaceChildren(...draft.childNodes);
  holder.hidden = !content.length;
}

function route() {
  const [view, name = ""] = location.hash.slice(1).split("/"), attribute = decodeURIComponent(name);
  return { view, attribute, question: app.state.questions.find(each => each.attributes.some(own => own.name === attribute)) };
}

const link = (href, isCurrent, ...content) => element("a", { href, ariaCurrent: isCurrent ? "page" : null }, ...content);

function showSide() {
  const { view, question } = route(), { questions } = app.state;
  const entry = each => link(
    addressOf(view in TABS ? view : "teach", each.attributes[0].name), each === question,
    element("span", {}, each.name), element("span", { className: "count", title: "Answers" }, number(each.taught + each.held_out)),
  );
  const rest = [element("hr"), ...questions.map(entry), element("hr"), link("#take", view === "take", "Take it away")];
  fill(part("side"), [link("#find", !question && view !== "take", "+ New phrase"), ...(questions.length ? rest : [])]);
}

function heading(question, view) {
  const first = question.attributes[0].name, isGroup = question.attributes.length > 1;
  const described = question.attributes.map(({ name, phrase }, place) => element(
    "div", { className: "row quiet" },
    `${isGroup ? `${question.choices[place].text}: ` : ""}${phrase ? `“${phrase}”` : "No phrase"}`,
    element("a", { href: addressOf("find", name) }, phrase ? "Reword or remove" : "Describe"),
  ));
  const tabs = Object.entries(TABS).map(([name, [title]]) => link(addressOf(name, first), name === view, title));
  return [element("h1", {}, question.name), ...described, element("nav", { className: "tabs", ariaLabel: "Views" }, ...tabs)];
}

function showView(isForced = false) {
  const { view, attribute, question } = route(), isTab = question && view in TABS;
  // A view is made again only when it would be another, so that a poll takes away no grid.
  const subject = JSON.stringify([view, attribute, question?.attributes, isTab && app.state.can_teach]);
  if (subject === shown.subject && !isForced) return shown.onState?.();
  let made = view === "take" ? takeView(app) : !isTab ? findView(app, question?.attributes.find(each => each.name === attribute)) : undefined;
  made ??= app.state.can_teach ? TABS[view][1](app, question) : { nodes: [quiet("Teaching starts once all pictures have been read.")] };
  shown = { ...made, subject, id: Symbol() };
  part("view").replaceChildren(...(isTab ? heading(question, view) : []), ...shown.nodes);
  part("view").querySelector("[autofocus]")?.focus();
  shown.onState?.();
}

function showState(state) {
  app.state = state;
  if (!app.outbox) {
    app.outbox = new Outbox(state.key);
    app.outbox.addEventListener("change", showSaving);
    app.outbox.addEventListener("saved", ({ detail: { answered_elsewhere: kept } }) => {
      if (kept.length) app.say(`${counted(kept.length, "picture")} had been answered elsewhere, and those answers stand.`);
    });
  }
  document.title = `${state.name} · attrbank`;
  part("dataset").textContent = state.name;
  const busy = [state.reading, state.loading].find(activity => activity?.is_running);
  fill(part("loading"), busy ? progress(busy) : []);
  showSide();
  showView();
  showSaving();
}

async function poll() {
  const own = ++asked;
  try {
    const state = await get("state");
    trouble = "";
    if (own === asked) showState(state);  // or a change has brought a later one
    if (state.can_teach) await app.outbox.send();
  } catch (error) {
    trouble = error.message;
    if (app.state) showSaving(); else fill(part("trouble"), [trouble]);
  }
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  if (!app.state) return;
  app.say();
  showSide();
  showView();
  scrollTo(0, 0);
});
addEventListener("keydown", event => {
  if (event.repeat || event.altKey || part("moment").open || event.target.matches("input, select")) return;
  if (event.key.toLowerCase() === "z" && !event.shiftKey) undo(); else shown.onKey?.(event);
});
for (const event of ["scroll", "resize"]) addEventListener(event, () => shown.onScroll?.());
part("moment").addEventListener("close", () => part("moment").querySelector("video").pause());
onPress(part("undo"), undo);
poll();
