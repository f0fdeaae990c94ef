// Shows a run's output as it comes. The output goes into text nodes only, never into HTML.
"use strict";

const terminalModule = document.currentScript.src.replace("output.js", "terminal.js");
const FULL = { tailBytes: 12_000_000, maxChars: 12_000_000 }; // More than is kept of a run.
const COMPACT = { tailBytes: 1_000_000, maxChars: 20_000 };
const WRITE_BYTES = 100_000; // The browser can respond to the user between two writes.
const BLOCK_CHARS = 10_000;
const MAX_BLOCK_CHARS = 200_000; // A block ends here even in the middle of a line.

// The output is split into blocks, so that the browser lays out only those in view. Its own search still finds all.
function block({ spans, lines }) {
  const element = document.createElement("div");
  element.style.containIntrinsicHeight = `auto ${lines}lh`;
  for (const { text, style } of spans) {
    if (style) element.appendChild(styledSpan(style)).append(text);
    else element.append(text);
  }
  return element;
}

const spanByStyle = new Map();

function styledSpan(style) {
  if (!spanByStyle.has(style)) spanByStyle.set(style, Object.assign(document.createElement("span"), { style }));
  return spanByStyle.get(style).cloneNode();
}

class OutputView {
  #element;
  #maxChars;
  #emulator;
  #blocks = []; // StyledText that has scrolled off the terminal's screen, and is not on the page yet.
  #shownChars = 0;
  #screen = document.createElement("div");

  constructor(element, maxChars, { Emulator, StyledText }) {
    [this.#element, this.#maxChars] = [element, maxChars];
    element.replaceChildren(this.#screen);
    this.#emulator = new Emulator(() => {
      const last = this.#blocks.at(-1);
      const isFull = last?.length > BLOCK_CHARS && (last.endsLine || last.length > MAX_BLOCK_CHARS);
      if (!last || isFull) this.#blocks.push(new StyledText());
      return this.#blocks.at(-1);
    });
  }

  async write(bytes, isLast) {
    const writes = [];
    for (let start = 0; start < bytes.length || !writes.length; start += WRITE_BYTES) {
      const end = start + WRITE_BYTES;
      writes.push(this.#emulator.write(bytes.subarray(start, end), isLast && end >= bytes.length));
    }
    await Promise.all(writes);
  }

  draw() {
    // The last block is still being filled, so it is drawn again each time, with the screen.
    for (const text of this.#blocks.splice(0, this.#blocks.length - 1)) {
      this.#screen.before(block(text));
      this.#shownChars += text.length;
    }
    const open = [...this.#blocks, this.#emulator.screen()];
    this.#screen.replaceChildren(...open.flatMap((text) => [...block(text).childNodes]));
    while (this.#shownChars > this.#maxChars) {
      this.#shownChars -= this.#element.firstChild.textContent.length;
      this.#element.firstChild.remove();
      this.#element.classList.add("cut");
    }
  }
}

// Marks the first place that has the text, and scrolls to it. Returns whether there is one.
function reveal(element, wanted) {
  for (const part of element.children) {
    const start = part.textContent.indexOf(wanted);
    if (start < 0) continue;
    const range = document.createRange();
    const texts = document.createTreeWalker(part, NodeFilter.SHOW_TEXT);
    const end = start + wanted.length;
    for (let at = 0; at < end; at += texts.currentNode.length) {
      const node = texts.nextNode();
      if (at <= start) range.setStart(node, Math.min(start - at, node.length));
      range.setEnd(node, Math.min(end - at, node.length));
    }
    const mark = document.createElement("mark");
    mark.append(range.extractContents().textContent);
    range.insertNode(mark);
    part.style.contentVisibility = "visible";
    mark.scrollIntoView({ block: "center" });
    return true;
  }
  return false;
}

// The output from `offset` on, or null if the runner does not answer.
async function fetchOutput(address, offset, tail) {
  try {
    const response = await fetch(`${address}?offset=${offset}&tail=${tail}`);
    if (response.status === 404) return { bytes: new Uint8Array(), start: offset, next: offset, ended: true };
    if (!response.ok) return null;
    return {
      bytes: new Uint8Array(await response.arrayBuffer()),
      start: Number(response.headers.get("x-offset")),
      next: Number(response.headers.get("x-next-offset")),
      ended: response.headers.get("x-run-status") !== "running",
    };
  } catch {
    return null;
  }
}

async function follow(element) {
  const isCompact = element.classList.contains("compact");
  const { tailBytes, maxChars } = isCompact ? COMPACT : FULL;
  const terminal = await import(terminalModule);
  let view = new OutputView(element, maxChars, terminal);
  let wanted = element.dataset.find;
  for (let offset = 0; element.isConnected; ) {
    const selection = getSelection();
    const isCopying = !selection.isCollapsed && selection.containsNode(element, true);
    // Offsets count the bytes that were cut from a run's middle too, so a tail would lose the start of what is kept.
    const tail = isCompact || offset ? tailBytes : Number.MAX_SAFE_INTEGER;
    const part = isCopying ? null : await fetchOutput(element.dataset.output, offset, tail);
    if (part && (part.bytes.length || part.ended)) {
      if (part.start > offset) {
        view = new OutputView(element, maxChars, terminal);
        element.classList.add("cut");
        part.bytes = part.bytes.subarray(part.bytes.subarray(0, 1000).indexOf(10) + 1); // From the first whole line.
      }
      await view.write(part.bytes, part.ended);
      const isAtBottom = element.scrollHeight - element.scrollTop - element.clientHeight < 30;
      view.draw();
      if (wanted && reveal(element, wanted)) wanted = "";
      else if (isAtBottom) element.scrollTop = element.scrollHeight;
    }
    if (part) {
      offset = part.next;
      element.dataset.state = offset ? "written" : part.ended ? "silent" : "waiting";
      if (part.ended) return;
    }
    await new Promise((resolve) => setTimeout(resolve, (part || isCopying) && !document.hidden ? 300 : 3000));
  }
}

const followed = new WeakSet();

function followOutputs() {
  for (const element of document.querySelectorAll("[data-output]")) {
    if (!followed.has(element)) follow(element);
    followed.add(element);
  }
}
