// Small pieces that several views show. Whatever a user wrote goes in as a text node.
import { element, onPress } from "./tiles.js";

export const number = value => Math.round(value).toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const quiet = (...content) => element("p", { className: "quiet" }, ...content);
export const key = name => element("kbd", {}, name);
export const addressOf = (view, attribute) => `#${view}${attribute ? `/${encodeURIComponent(attribute)}` : ""}`;
export const pictureOf = id => `pictures/${id}`;

export function button(text, action, className = "") {
  const made = element("button", { type: "button", className }, text);
  onPress(made, action);
  return made;
}

// A form that shows why its action failed.
export function form(className, action, ...content) {
  const error = element("p", { className: "error", role: "alert", hidden: true });
  const made = element("form", { className }, ...content, error);
  made.addEventListener("submit", async event => {
    event.preventDefault();
    error.hidden = true;
    try { await action(); } catch (failure) { Object.assign(error, { hidden: false, textContent: failure.message }); }
  });
  return made;
}

function duration(seconds) {
  if (seconds < 90) return counted(Math.ceil(seconds / 5) * 5, "second");
  return seconds < 5400 ? counted(Math.round(seconds / 60), "minute") : counted(Math.round(seconds / 3600), "hour");
}

export function progress({ step, done, total, seconds_left: left }) {
  const count = total ? `: ${number(done)} of ${number(total)}` : done ? `: ${number(done)}` : "…";
  const bar = element("progress", total ? { max: total, value: done } : {});
  return [`${step}${count}${left ? `, about ${duration(left)} left` : ""}`, bar];
}

// Gives a tile of a track the button that plays its moment.
export function withMoment(made, { pictures, has_moment: hasMoment, name }) {
  if (!hasMoment) return made;
  const play = element("button", { type: "button", className: "play", ariaLabel: `Play ${name}` }, "▶");
  play.addEventListener("click", () => {
    const dialog = document.getElementById("moment");
    dialog.querySelector("video").src = `moments/${pictures[0]}`;
    dialog.showModal();
  });
  made.append(play);
  return made;
}

// A tile that takes no answer.
export function picture(shown, label) {
  const image = element("img", { src: pictureOf(shown.pictures[0]), alt: shown.name });
  const caption = label ? [element("span", { className: "label" }, label)] : [];
  const face = element("div", { className: "face" }, element("span", { className: "pictures" }, image), ...caption);
  const made = element("div", { className: "tile" }, face, element("span", { className: "name" }, shown.name));
  made.dataset.answer = shown.value ?? "";
  return withMoment(made, shown);
}
