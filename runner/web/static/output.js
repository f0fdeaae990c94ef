// Shows a run's output as it comes, with its colours. The output goes into text nodes only, never into HTML.
"use strict";

const TAIL_BYTES = 250_000; // Anything earlier is available only as a download.
const COMPACT_TAIL_BYTES = 20_000;
const MAX_KEPT_CHARS = 1_000_000;

// A colour or other control sequence, a title or link, any other escape, a line's end, or another control character.
const CONTROL = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]|[\x00-\x08\x0a-\x1f\x7f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,100}|\][^\x07\x1b\n]{0,2000}\x1b?|[ -/])?$/;

function colour(number) {
  if (number < 16) return `var(--ansi-${number})`;
  if (number >= 232) return `rgb(${Array(3).fill(8 + 10 * (number - 232))})`;
  return `rgb(${[36, 6, 1].map((size) => Math.floor((number - 16) / size) % 6).map((level) => level && 55 + 40 * level)})`;
}

const STYLES = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.7" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  9: { textDecoration: "line-through" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  29: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

function restyled(style, parameters) {
  const codes = parameters.replace("::", ":").split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const [tens, units] = [Math.floor(code / 10), code % 10];
    const property = { 3: "color", 4: "backgroundColor", 9: "color", 10: "backgroundColor" }[tens];
    if (code === 0) style = {};
    else if (!property || units === 9) style = { ...style, ...STYLES[code] };
    else if (units < 8) style = { ...style, [property]: colour(units + (tens > 4 ? 8 : 0)) };
    else style = { ...style, [property]: codes.shift() === 5 ? colour(codes.shift()) : `rgb(${codes.splice(0, 3)})` };
  }
  return style;
}

class Screen {
  constructor(element) {
    this.element = element;
    this.decoder = new TextDecoder();
    this.style = {};
    this.pending = ""; // The start of a sequence whose end has not come yet.
    this.returned = false; // After a carriage return, the next text replaces the line.
    this.kept = 0;
    this.line = element.appendChild(document.createElement("span"));
  }

  write(bytes, last) {
    const text = this.pending + this.decoder.decode(bytes, { stream: !last });
    const end = last ? -1 : text.search(UNFINISHED);
    const whole = end < 0 ? text : text.slice(0, end);
    this.pending = text.slice(whole.length);
    const done = document.createElement("span");
    let at = 0;
    for (const match of whole.matchAll(CONTROL)) {
      this.print(whole.slice(at, match.index));
      at = match.index + match[0].length;
      if (match[0] === "\n") this.endLine(done);
      else if (match[0] === "\r" || match[2] === "G") this.returned = true;
      else if (match[2] === "m") this.style = restyled(this.style, match[1]);
    }
    this.print(whole.slice(at));
    if (this.line.textContent.length > TAIL_BYTES) this.endLine(done);
    done.normalize();
    if (done.firstChild) this.line.before(done);
    this.kept += done.textContent.length;
    while (this.kept > MAX_KEPT_CHARS && this.element.children.length > 2) {
      this.kept -= this.element.firstChild.textContent.length;
      this.element.firstChild.remove();
      this.element.classList.add("cut");
    }
  }

  endLine(done) {
    while (this.line.firstChild) done.append(this.line.firstChild);
    done.append("\n");
    this.returned = false;
  }

  print(text) {
    if (!text) return;
    if (this.returned) this.line.replaceChildren();
    this.returned = false;
    if (!Object.values(this.style).some(Boolean)) return this.line.append(text);
    const span = document.createElement("span");
    Object.assign(span.style, this.style);
    span.textContent = text;
    this.line.append(span);
  }
}

async function follow(element) {
  const tail = element.classList.contains("compact") ? COMPACT_TAIL_BYTES : TAIL_BYTES;
  let screen = new Screen(element);
  for (let offset = 0; element.isConnected; ) {
    const response = await fetch(`${element.dataset.output}?offset=${offset}&tail=${tail}`).catch(() => null);
    let bytes = response?.ok && (await response.arrayBuffer().then((data) => new Uint8Array(data), () => null));
    if (response?.status === 404) return;
    if (bytes) {
      const ended = response.headers.get("x-run-status") !== "running";
      const atBottom = element.scrollHeight - element.scrollTop - element.clientHeight < 30;
      if (Number(response.headers.get("x-offset")) > offset) {
        element.replaceChildren();
        element.classList.add("cut");
        screen = new Screen(element);
        const lineEnd = bytes.subarray(0, 1000).indexOf(10);
        bytes = bytes.subarray(lineEnd + 1);
      }
      offset = Number(response.headers.get("x-next-offset"));
      screen.write(bytes, ended);
      element.dataset.state = offset ? "written" : ended ? "silent" : "waiting";
      if (atBottom) element.scrollTop = element.scrollHeight;
      if (ended) return;
    }
    await new Promise((resolve) => setTimeout(resolve, bytes && !document.hidden ? 300 : 3000));
  }
}

const followed = new WeakSet();

function followOutputs() {
  for (const element of document.querySelectorAll("[data-output]")) {
    if (!followed.has(element)) follow(element);
    followed.add(element);
  }
}
