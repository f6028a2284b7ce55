// "Is it good yet?": each attribute's scores with their intervals, how they grew, and what to do next.
import { addressOf, counted, number, quiet } from "./parts.js";
import { get } from "./server.js";
import { element } from "./tiles.js";

const STEPS = {
  teach: ["Teach it", "teach"],
  measure: ["Measure it", "measure"],
  reword: ["Reword it", "find"],
  stop: ["You can stop", "take", "Take it away"],
};
const SERIES = { precision: "precision", recall: "recall", rate: "share that have it" };
const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [250, 42, 16, 30, 40];

function figure(name, title, meaning, scores, format) {
  const value = scores[name], [low, high] = scores.intervals[name] ?? [0, 0];
  const range = element("div", { className: "range" }, ...(value === null ? [] : [element("i")]));
  range.style.setProperty("--low", `${low}%`);
  range.style.setProperty("--high", `${high}%`);
  const interval = value === null ? "Too few blind answers" : `${format(low)} to ${format(high)}`;
  return element("div", { className: `figure ${name}` }, title, element("b", {}, value === null ? "?" : format(value)), range, interval, quiet(meaning));
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

// Its points are about a doubling of answers apart, and so stand at even steps.
function plot(curve) {
  const width = Math.min(620, innerWidth - 60);
  const x = place => LEFT + 10 + place * (width - LEFT - RIGHT - 10) / (curve.length - 1);
  const y = percent => TOP + (1 - percent / 100) * (HEIGHT - TOP - BOTTOM);
  const levels = [0, 25, 50, 75, 100].flatMap(level => [
    shape("line", { x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
    shape("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, `${level}%`),
  ]);
  const counts = curve.map(({ answers }, place) => shape("text", { x: x(place), y: HEIGHT - BOTTOM + 17, "text-anchor": "middle" }, number(answers)));
  const lines = Object.entries(SERIES).map(([name, title], order) => {
    const known = [...curve.entries()].filter(([, scores]) => scores[name] !== null);
    const points = valueOf => known.map(([place, scores]) => [x(place), y(valueOf(scores))]);
    const band = [...points(scores => scores.intervals[name][0]), ...points(scores => scores.intervals[name][1]).reverse()];
    return shape(
      "g", { class: name },
      shape("polygon", { points: band.join(" ") }),
      shape("polyline", { points: points(scores => scores[name]).join(" ") }),
      ...points(scores => scores[name]).map(([cx, cy]) => shape("circle", { cx, cy, r: 3.5 })),
      shape("text", { x: LEFT + [0, 84, 146][order], y: 14 }, `● ${title}`),
    );
  });
  const axis = shape("text", { x: width / 2, y: HEIGHT - 4, "text-anchor": "middle" }, "answers taught");
  const described = { class: "plot", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Precision, recall and share by answers taught" };
  return shape("svg", described, ...levels, ...counts, ...lines, axis);
}

function card({ attribute, curve, said_yes: saidYes, crops, advice }, isGroup) {
  const now = curve.at(-1), [title, view, label = title] = STEPS[advice.step];
  const percent = value => `${Math.round(value)}%`, ofCrops = value => number(value * crops / 100);
  const next = element("a", { className: "button primary", href: addressOf(view, view === "take" ? "" : attribute) }, label);
  return element(
    "section", { className: "card" },
    ...(isGroup ? [element("h2", {}, attribute)] : []),
    element("div", { className: `advice ${advice.step}` }, element("span", {}, element("b", {}, `${title}. `), advice.reason), next),
    element(
      "div", { className: "figures" },
      figure("precision", "Precision", "How often its yes is right.", now, percent),
      figure("recall", "Recall", "How many of them it finds.", now, percent),
      figure("rate", "Count", `Crops that have it, of ${number(crops)}. It says yes to ${number(saidYes)}.`, now, ofCrops),
    ),
    ...(curve.length > 1 && now.rate !== null ? [plot(curve)] : []),
    quiet(`The intervals are 95%, from ${counted(now.positives + now.negatives, "held-out answer")}: ${number(now.positives)} yes and ${number(now.negatives)} no.`),
  );
}

export function qualityView(app, question) {
  const holder = element("div", {}, quiet("Scoring…"));
  let scored;
  return {
    nodes: [holder],
    async onState() {
      const attribute = question.attributes[0].name;
      const standing = JSON.stringify([app.state.ready, app.state.questions.find(each => each.attributes[0].name === attribute)]);
      if (standing === scored) return;
      scored = standing;
      try {
        await app.outbox.send();
        const { attributes } = await get("quality", { attribute });
        if (standing === scored) holder.replaceChildren(...attributes.map(each => card(each, attributes.length > 1)));
      } catch (error) { app.say(error.message); }
    },
  };
}
