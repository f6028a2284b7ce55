// Exports and the table of labels: made on the server, then downloaded.
import { button, number, progress, quiet } from "./parts.js";
import { element } from "./tiles.js";

const code = text => element("code", {}, text);
const KINDS = {
  model: ["The model", "Export", "The most accurate, and large. Unzip it, then run ", code("attrbank predict model crops/"), "."],
  "small-model": ["A small model", "Distil and export", "It learns from the large one, which takes minutes. It is less accurate, runs without torch, and keeps up with a camera. Score it with ", code("attrbank evaluate"), "."],
  labels: ["The labels", "Make the table", "A CSV of every crop with its split and your answers. Its paths start from the folder in which the app runs."],
};

const size = bytes => bytes < 1e6 ? `${number(Math.max(bytes / 1e3, 1))} kB` : `${(bytes / 1e6).toFixed(1)} MB`;

function outcome(kind, job) {
  if (!job) return [];
  if (job.is_running) return [quiet(...progress(job))];
  if (job.error) return [element("p", { className: "error" }, job.error)];
  const link = element("a", { className: "button primary", href: `jobs/${kind}`, download: job.file.name }, `Download ${job.file.name}, ${size(job.file.bytes)}`);
  const remarks = [...job.remarks, ...(job.is_outdated ? ["Answers or phrases have changed since this was made."] : [])];
  return [element("p", {}, link), ...remarks.map(remark => quiet(remark))];
}

export function takeView(app) {
  const waiting = quiet("These can be made once every crop has its features.");
  const cards = Object.entries(KINDS).map(([kind, [title, label, ...text]]) => {
    const begin = () => app.outbox.send().then(() => app.change(`jobs/${kind}`)).catch(error => app.say(error.message));
    const start = button(label, begin), status = element("div");
    const node = element("section", { className: "card", id: kind }, element("h2", {}, title), element("p", {}, ...text), start, status);
    return { kind, start, status, node };
  });
  return {
    nodes: [element("h1", {}, "Take it away"), quiet("A model guesses from a picture. Do not base decisions about people on its answers."), waiting, ...cards.map(card => card.node)],
    onState() {
      const { jobs, loading } = app.state;
      waiting.hidden = !loading.is_running;
      for (const card of cards) {
        card.start.disabled = loading.is_running || Object.values(jobs).some(job => job.is_running);
        const standing = JSON.stringify(jobs[card.kind]);
        if (standing !== card.standing) card.status.replaceChildren(...outcome(card.kind, jobs[card.kind]));
        card.standing = standing;
      }
    },
  };
}
