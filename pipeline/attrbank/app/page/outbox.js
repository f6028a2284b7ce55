// Answers on their way to the server. Each batch stays in the browser's storage until the server has it on disk.
import { post, Refusal } from "./server.js";

export class Outbox extends EventTarget {
  refusals = new Map();  // by the key of a batch, which is then not sent again unasked
  #unstored = new Map();  // where the browser's storage is full or switched off
  #last = 0;

  constructor(datasetKey) {
    super();
    this.prefix = `attrbank/${datasetKey}/`;
    addEventListener("storage", () => this.#changed());
    addEventListener("beforeunload", event => { if (this.#unstored.size) event.preventDefault(); });
  }

  // Those of all tabs, with their keys, in the order in which they were given.
  get batches() {
    let stored = [];
    try { stored = Object.entries(localStorage).filter(([key]) => key.startsWith(this.prefix)); } catch { /* it is off */ }
    return [...stored, ...this.#unstored].sort(([a], [b]) => a < b ? -1 : 1).map(([key, text]) => [key, JSON.parse(text)]);
  }

  // The pictures with an unsaved answer about an attribute, or about any.
  pictures(attribute) {
    const own = this.batches.map(([, batch]) => batch).filter(batch => [undefined, batch.attribute].includes(attribute));
    return new Set(own.flatMap(batch => Object.keys(batch.answers)));
  }

  add(batch) {
    this.#last = Math.max(Date.now(), this.#last + 1);
    const key = `${this.prefix}${this.#last}/${crypto.randomUUID()}`, text = JSON.stringify(batch);
    try { localStorage.setItem(key, text); } catch { this.#unstored.set(key, text); }
    this.#changed();
    return this.send();
  }

  // Resolves to whether the server could be reached. One tab sends at a time, so that the order holds.
  send() {
    return navigator.locks.request(this.prefix, async () => {
      for (const [key, batch] of this.batches.filter(([key]) => !this.refusals.has(key))) {
        try {
          const saved = await post("answers", batch);
          this.#remove(key);
          this.dispatchEvent(new CustomEvent("saved", { detail: saved }));
        } catch (error) {
          if (!(error instanceof Refusal)) return false;
          this.refusals.set(key, error.message);
          this.#changed();
        }
      }
      return true;
    });
  }

  sendAgain() {
    this.refusals.clear();
    this.#changed();
    return this.send();
  }

  discardRefused() {
    [...this.refusals.keys()].forEach(key => this.#remove(key));
  }

  #remove(key) {
    this.refusals.delete(key);
    if (!this.#unstored.delete(key)) localStorage.removeItem(key);
    this.#changed();
  }

  #changed() { this.dispatchEvent(new Event("change")); }
}
