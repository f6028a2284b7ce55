// What the pages that ask questions share: progress that outlives a reload, and the table that they save.
const part = id => document.getElementById(id);

// Each entry has a key of its own, so that two tabs add to each other's work.
class Progress {
  #entries = new Map();

  constructor(key, changedElsewhere) {
    this.prefix = `${key}/`;
    this.#load();
    addEventListener("storage", () => { this.#load(); changedElsewhere(); });
  }

  get(name) { return this.#entries.get(String(name)); }

  set(name, value) {
    if (value === undefined) this.#entries.delete(String(name)); else this.#entries.set(String(name), value);
    this.#withStorage(storage => {
      if (value === undefined) storage.removeItem(this.prefix + name);
      else storage.setItem(this.prefix + name, JSON.stringify(value));
    });
  }

  #load() {
    this.#withStorage(storage => {
      const keys = Object.keys(storage).filter(key => key.startsWith(this.prefix));
      this.#entries = new Map(keys.map(key => [key.slice(this.prefix.length), JSON.parse(storage.getItem(key))]));
    });
  }

  // Once storage has failed it lacks answers, and so is not read again.
  #withStorage(use) {
    try { if (part("unkept").hidden) use(localStorage); } catch { part("unkept").hidden = false; }
  }
}

function cell(text) {
  const safe = text.replace(/(^|[;\t\r\n])(?=[ "]*[=+\-@])|^(?= *[\t\r])/g, "$1'");  // or a spreadsheet would run it
  return `"${safe.replaceAll('"', '""')}"`;
}

// `rows` maps an image's name to a cell for each attribute. Columns with no answer are left out.
// `ids` name the pictures by their content, so that the table stays right if the files are renamed.
function tableOf(attributes, rows, ids) {
  const used = attributes.map((_, column) => column).filter(column => [...rows.values()].some(cells => cells[column]));
  const line = (name, cells, id) =>
    [name, ...used.map(column => cells[column]), ...(ids ? [id] : [])].map(cell).join(",") + "\r\n";
  return line("image", attributes, "attrbank_id") + [...rows].map(([name, cells]) => line(name, cells, ids?.[name])).join("");
}

// Every download has a new name. A browser would rename a repeated one, and the command would take the old file.
function saveTable(progress, file, table, state) {
  const count = (progress.get("saved")?.count ?? 0) + 1;
  const name = count > 1 ? file.replace(/\.csv$/, `-${count}.csv`) : file;
  const address = URL.createObjectURL(new Blob([table], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href: address, download: name }).click();
  progress.set("saved", { count, name, state });
}

// `state` is a text that differs whenever the answers do.
function showSaved(progress, file, command, state) {
  const saved = progress.get("saved"), isCurrent = saved?.state === state;
  part("unsaved").hidden = isCurrent;
  part("saved").hidden = !isCurrent;
  part("saved-name").textContent = isCurrent ? saved.name : "";
  part("command").textContent = isCurrent ? command.replace(file, () => saved.name) : "";
}
