// What the pages that ask questions share: progress that outlives a reload, and the table that they save.
const part = id => document.getElementById(id);

function recalled(key) {
  try { return JSON.parse(localStorage.getItem(key)); } catch { part("unkept").hidden = false; }
}

function keep(key, progress) {
  try { localStorage.setItem(key, JSON.stringify(progress)); } catch { part("unkept").hidden = false; }
}

function cell(text) {
  const safe = text.replace(/(^|[;\t\r\n])(?=[ "]*[=+\-@])|^(?= *[\t\r])/g, "$1'");  // or a spreadsheet would run it
  return `"${safe.replaceAll('"', '""')}"`;
}

// `rows` maps an image's name to a cell for each attribute. Columns with no answer are left out.
function saveTable(file, attributes, rows) {
  const used = attributes.map((_, column) => column).filter(column => [...rows.values()].some(cells => cells[column]));
  const line = (first, cells) => [first, ...used.map(column => cells[column])].map(cell).join(",") + "\r\n";
  const table = line("image", attributes) + [...rows].map(([name, cells]) => line(name, cells)).join("");
  const address = URL.createObjectURL(new Blob([table], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href: address, download: file }).click();
}
