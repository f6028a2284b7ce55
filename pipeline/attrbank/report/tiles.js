// The grid of pictures that the static page and the app share. Each tile shows one answer, which a click changes.
export const CANNOT_TELL = "unknown";
const DOUBLE_TAP_MS = 350;
const COLOURS = 8;  // as tiles.css has for the members of a group
const ANSWER_KEYS = { y: "yes", n: "no", u: CANNOT_TELL, "?": CANNOT_TELL };

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const withCannotTell = choices => [...choices, { value: CANNOT_TELL, text: "cannot tell" }];

// Y, N and U answer a question, and the digits choose among the members of a group.
export function answerOfKey(event, choices) {
  if (event.ctrlKey || event.metaKey || event.altKey) return undefined;
  const value = ANSWER_KEYS[event.key.toLowerCase()] ?? choices[Number(event.key) - 1]?.value;
  return withCannotTell(choices).find(choice => choice.value === value)?.value;
}

// A second click, or Space or Enter after a click, would answer a question that nobody has seen.
export function onPress(button, action) {
  let last = -Infinity;
  button.addEventListener("mousedown", event => { event.preventDefault(); document.activeElement?.blur(); });
  button.addEventListener("keydown", event => { if (event.repeat && event.key !== "Tab") event.preventDefault(); });
  button.addEventListener("click", event => {
    const isSecond = event.detail > 1 || (event.pointerType === "touch" && event.timeStamp - last < DOUBLE_TAP_MS);
    last = event.timeStamp;
    if (!isSecond) action();
  });
}

// `first` is what it shows until `answer` gives another, such as the model's guess. `onAnswer` is told of a change.
export function tile({ name, sources, choices, first, answer, onAnswer }) {
  const options = withCannotTell(choices), isGroup = choices[0].value !== "yes";
  const pictures = sources.map(source => element("img", { alt: name, ...(source && { src: source }) }));
  const label = element("span", { className: "label" });
  const button = element("button", { type: "button", className: "face" }, element("span", { className: "pictures" }, ...pictures), label);
  const menu = element("select", { ariaLabel: `Answer for ${name}` }, ...options.map(({ value, text }) => new Option(text, value)));
  const made = element("div", { className: "tile" }, button, ...(isGroup ? [menu] : []), element("span", { className: "name", title: name }, name));
  // Clicks go from the first answer through the other choices to "cannot tell", and back.
  const round = [...new Set([first, ...options.map(option => option.value)])];

  made.draw = () => {
    const value = answer() ?? first, place = options.findIndex(option => option.value === value);
    made.dataset.answer = isGroup && value !== CANNOT_TELL ? `member-${place % COLOURS}` : value;
    made.dataset.changed = value !== first;
    label.textContent = options[place]?.text ?? value;
    menu.value = value;
  };
  const give = value => { onAnswer(value); made.draw(); };
  button.addEventListener("click", event => give(event.shiftKey ? CANNOT_TELL : round[(round.indexOf(answer() ?? first) + 1) % round.length]));
  button.addEventListener("keydown", event => {
    const value = answerOfKey(event, choices);
    if (value) give(value); else moveFocus(event, made);
  });
  menu.addEventListener("change", () => give(menu.value));
  made.style.setProperty("--pictures", pictures.length);
  made.draw();
  return made;
}

function moveFocus(event, from) {
  const tiles = [...from.parentElement.children];
  const across = tiles.filter(each => each.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (!step) return;
  event.preventDefault();
  tiles[tiles.indexOf(from) + step]?.querySelector(".face").focus();
}
