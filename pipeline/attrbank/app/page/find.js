// Type a phrase, see its best matches, and keep it. For an `attribute` that exists, reword or remove it.
import { addressOf, button, counted, form, number, picture, quiet } from "./parts.js";
import { post } from "./server.js";
import { element } from "./tiles.js";

const GROUP_MARK = "::";
const LEAD_IN = /^((an?|the|person|someone|people|who|is|with|in|wearing|carrying|holding)\s+)+/i;

const nameFor = phrase => phrase.replace(LEAD_IN, "").toLowerCase().match(/[\p{L}\p{N}]+/gu)?.slice(0, 4).join("_") ?? "";

export function findView(app, attribute) {
  const phrase = element("input", {
    type: "text", id: "phrase", ariaLabel: "Phrase", placeholder: "a person carrying a backpack",
    required: true, autofocus: true, autocomplete: "off", maxLength: 200, value: attribute?.phrase ?? "",
  });
  const name = element("input", { type: "text", id: "name", required: true, autocomplete: "off", maxLength: 100 });
  const isExclusive = element("input", { type: "checkbox", checked: true });
  const exclusive = element("label", { className: "row", hidden: true }, isExclusive, "Exactly one of this group holds");
  const summary = element("p", { id: "summary", role: "status" }), tiles = element("div", { className: "tiles" });
  let searched = { phrase: "", count: 0 }, isWaiting = Boolean(attribute?.phrase), latest = 0;

  async function search(text = phrase.value.trim()) {
    const own = ++latest;
    isWaiting = !app.state.can_search;
    summary.textContent = isWaiting ? "Matches will appear as soon as the first crops are ready." : "Looking…";
    if (isWaiting) return;
    const isNew = text !== searched.phrase;
    searched = { phrase: text, count: app.state.ready };
    const found = await post("matches", { phrase: text }).catch(error => {
      searched.phrase = summary.textContent = "";
      keep.hidden = true;
      tiles.replaceChildren();
      throw error;
    });
    if (own !== latest) return;
    const caution = found.may_be_chance ? " Something absent would get as many, so look whether any fits." : "";
    summary.textContent = found.matched
      ? `It matches ${number(found.matched)} of ${counted(found.searched, "crop")}. These are the best.${caution}`
      : `Nothing matches among ${counted(found.searched, "crop")}. These come nearest.`;
    tiles.replaceChildren(...found.tiles.map(each => picture(each, each.value === "yes" ? "match" : "no match")));
    if (isNew) name.value = nameFor(text);
    keep.hidden = false;
  }

  async function describe(text) {
    const own = attribute?.name ?? name.value.trim();
    const all = () => app.state.questions.flatMap(question => question.attributes.map(each => each.name));
    if (!attribute && all().some(each => each.toLowerCase() === own.toLowerCase())) throw new Error(`There is an attribute ${own} already.`);
    await app.change("phrases", { name: own, phrase: text, is_exclusive: !exclusive.hidden && isExclusive.checked });
    location.hash = text ? addressOf("teach", own) : "#find";
    if (!text) app.say(`${own} has no phrase now. Its answers are kept, and count again if you describe it under that name.`);
  }

  const naming = [
    element("div", { className: "row" }, element("label", { htmlFor: "name" }, "Name"), name, element("button", { className: "primary" }, "Keep and teach")),
    exclusive,
    quiet(`Names such as top${GROUP_MARK}red and top${GROUP_MARK}blue make a group, which can be one question.`),
  ];
  const keep = form("card keep", () => describe(phrase.value.trim()), ...(attribute ? [element("button", { className: "primary" }, "Use this wording")] : naming));
  keep.hidden = true;
  name.addEventListener("input", () => { exclusive.hidden = !name.value.includes(GROUP_MARK); });
  const remove = attribute?.phrase ? [button("Remove", () => describe(null).catch(error => app.say(error.message)))] : [];
  return {
    nodes: [
      element("h1", {}, attribute ? `Reword ${attribute.name}` : "What are you looking for?"),
      quiet(attribute ? "Its answers stay as they are." : "Say what can be seen in one picture of a person. Leave out “not” and “without”."),
      form("", search, element("div", { className: "row" }, phrase, element("button", { className: "primary" }, "Find"), ...remove)),
      keep, summary, tiles,
    ],
    // The matches follow the crops as more become ready.
    onState() {
      const { ready, loading, can_search: canSearch } = app.state;
      const hasGrown = searched.phrase && ready > searched.count && (ready >= 2 * searched.count || !loading.is_running);
      if (canSearch && (isWaiting || hasGrown)) search(isWaiting ? undefined : searched.phrase).catch(error => app.say(error.message));
    },
  };
}
