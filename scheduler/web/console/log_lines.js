// From pieces of several processes' output to the lines that a person reads.

import {decode} from "./api.js";

const MOST_LINES = 200000;
const LONGEST_LINE = 4000;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?|[ -/]*[0-~])|[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

// A progress bar leaves only its last state.
const lastState = (text) => text.slice(text.replace(/\r+$/, "").lastIndexOf("\r") + 1);

export class LogLines {
  // With `needle`, only lines that have it are kept.
  constructor(needle) {
    this.needle = needle.toLowerCase();
    this.finished = [];
    this.dropped = 0;
    this.streams = new Map();
  }

  add(page) {
    for (const {rank, label} of page.streams) {
      if (!this.streams.has(rank)) this.streams.set(rank, {label, decoder: new TextDecoder(), rest: ""});
    }
    for (const piece of page.pieces) {
      const stream = this.streams.get(piece.rank);
      const lines = (stream.rest + stream.decoder.decode(decode(piece.data), {stream: true})).split("\n");
      const rest = lastState(lines.pop());
      stream.rest = rest.length > 4 * LONGEST_LINE ? rest.slice(0, 4 * LONGEST_LINE) : rest;
      for (const text of lines) this.#keep(this.finished, stream, text);
    }
    this.dropped += this.finished.splice(0, this.finished.length - MOST_LINES).length;
  }

  get unfinished() {
    const lines = [];
    for (const stream of this.streams.values()) if (stream.rest) this.#keep(lines, stream, stream.rest);
    return lines;
  }

  #keep(lines, {label}, raw) {
    const text = lastState(raw).replace(ESCAPES, "");
    if (!text.toLowerCase().includes(this.needle)) return;
    lines.push({label, text: text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text});
  }
}
