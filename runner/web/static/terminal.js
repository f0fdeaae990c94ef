// Turns what a script wrote into lines of styled text. xterm.js interprets the bytes, and this reads its screen.
import { Terminal } from "./xterm-headless-6.0.0.js";

const COLUMNS = 400; // A longer line wraps, and is joined again for the page.
const ROWS = 100; // How far up the cursor can go to redraw a bar.
const MIN_CONTRAST = 3;

// Output is dark in both of the page's schemes, since scripts choose their colours for a terminal. See `.output`.
const BACKGROUND = 0x10131a;
const FOREGROUND = 0xd7dce6;
const PALETTE = [
  0x6b7488, 0xff7b80, 0x62d39b, 0xedc266, 0x7ab0ff, 0xd6a0f5, 0x62d0dc, 0xd7dce6,
  0x8b95a9, 0xffa3a6, 0x8fe8bb, 0xf8da94, 0xa5caff, 0xe6c2fb, 0x97e5ed, 0xffffff,
];

const channels = (colour) => [colour >> 16, (colour >> 8) & 255, colour & 255];

// The 256 colours are 16 named ones, a cube of 6 levels for each channel, and 24 greys.
function paletteColour(number) {
  if (number < 16) return PALETTE[number];
  if (number >= 232) return 0x010101 * (8 + 10 * (number - 232));
  const levels = [36, 6, 1].map((size) => Math.floor((number - 16) / size) % 6);
  return levels.reduce((colour, level) => (colour << 8) + (level && 55 + 40 * level), 0);
}

// WCAG's contrast ratio, from 1 to 21.
function contrast(...colours) {
  const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const [a, b] = colours.map((colour) => {
    const [red, green, blue] = channels(colour).map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  });
  return Math.max(a / b, b / a);
}

function readable(text, background) {
  if (contrast(text, background) >= MIN_CONTRAST) return text;
  return contrast(BACKGROUND, background) > contrast(FOREGROUND, background) ? BACKGROUND : FOREGROUND;
}

function css(cell) {
  let text = cell.isFgDefault() ? FOREGROUND : cell.isFgRGB() ? cell.getFgColor() : paletteColour(cell.getFgColor());
  let back = cell.isBgDefault() ? BACKGROUND : cell.isBgRGB() ? cell.getBgColor() : paletteColour(cell.getBgColor());
  if (cell.isBgPalette() && cell.getBgColor() === 0) back = 0; // The palette's black is grey, to be legible as text.
  if (cell.isInverse()) [text, back] = [back, text];
  const rules = [
    `color: rgb(${channels(readable(text, back))})`,
    back !== BACKGROUND && `background: rgb(${channels(back)})`,
    cell.isBold() && "font-weight: bold",
    cell.isDim() && "opacity: 0.7",
    cell.isItalic() && "font-style: italic",
    cell.isUnderline() ? "text-decoration: underline" : cell.isStrikethrough() && "text-decoration: line-through",
  ];
  return rules.filter(Boolean).join("; ");
}

// Text as a list of { text, style }, where neighbours differ in style. A style is CSS, or empty.
export class StyledText {
  spans = [];
  length = 0;
  lines = 0;
  endsLine = false;

  add(text, style = "") {
    const last = this.spans.at(-1);
    if (last?.style === style) last.text += text;
    else if (text) this.spans.push({ text, style });
    this.length += text.length;
    this.endsLine = false;
  }

  endLine() {
    this.add("\n");
    this.lines++;
    this.endsLine = true;
  }
}

export class Emulator {
  #terminal = new Terminal({
    cols: COLUMNS,
    rows: ROWS,
    scrollback: 1,
    convertEol: true,
    allowProposedApi: true,
    logLevel: "off",
  });
  #buffer = this.#terminal.buffer.normal;
  #cell = this.#buffer.getNullCell();
  #decoder = new TextDecoder();
  #styles = new Map();
  #isPlaced = false; // Whether the cursor was last sent to a place on the screen, as opposed to some rows up.

  // A row that scrolls off the screen can no longer change. It is added to the StyledText that `target` gives then.
  constructor(target) {
    const { parser, buffer } = this.#terminal;
    this.#terminal.onScroll(() => {
      if (buffer.active.type === "normal" && this.#buffer.baseY) this.#readRow(this.#buffer, 0, target());
    });
    // What is on the screen is kept when that is cleared. A bar that goes up and erases its own rows is no such case.
    const keepScreen = () => this.#readScreen(buffer.normal, target);
    parser.registerEscHandler({ final: "c" }, () => void keepScreen());
    for (const final of "HfAF") parser.registerCsiHandler({ final }, () => void (this.#isPlaced = "Hf".includes(final)));
    parser.registerCsiHandler({ final: "J" }, ([part]) => {
      const { type, cursorX, cursorY } = buffer.active;
      if (type === "normal" && (part === 2 || (!part && this.#isPlaced && !cursorX && !cursorY))) keepScreen();
    });
    // These are ignored: a scrolling region, which would scroll without adding a row, and counts that take minutes.
    parser.registerCsiHandler({ final: "r" }, () => true);
    for (const final of "bILMSTZ") parser.registerCsiHandler({ final }, ([count]) => count > COLUMNS);
  }

  write(bytes, isLast) {
    // Wrongly decoded text often holds C1 controls. Some of them would hide all that follows.
    const text = this.#decoder.decode(bytes, { stream: !isLast }).replace(/[\x80-\x9f]/g, "\ufffd");
    return new Promise((resolve) => this.#terminal.write(text, resolve));
  }

  // What can still change. A full-screen program's own screen follows, for as long as it is open.
  screen() {
    const { normal, active } = this.#terminal.buffer;
    const shown = new StyledText();
    for (const buffer of new Set([normal, active])) this.#readScreen(buffer, () => shown);
    return shown;
  }

  #readScreen(buffer, target) {
    let end = buffer.length;
    while (end > buffer.baseY && !buffer.getLine(end - 1).translateToString(true)) end--;
    for (let y = buffer.baseY; y < end; y++) this.#readRow(buffer, y, target());
  }

  #readRow(buffer, y, target) {
    const row = buffer.getLine(y);
    const text = row.translateToString(true);
    let [start, style] = [0, ""];
    for (let x = 0, at = 0; at < text.length && x < COLUMNS; x += this.#cell.getWidth() || 1) {
      const cell = row.getCell(x, this.#cell);
      const next = cell.isAttributeDefault() ? "" : this.#style(cell);
      if (next !== style) {
        target.add(text.slice(start, at), style);
        [start, style] = [at, next];
      }
      at += cell.getChars().length || 1;
    }
    target.add(text.slice(start), style);
    if (!buffer.getLine(y + 1)?.isWrapped) target.endLine();
  }

  // `fg` and `bg` are the two numbers in which xterm.js packs a cell's colours and attributes.
  #style(cell) {
    if (!this.#styles.has(cell.fg)) this.#styles.set(cell.fg, new Map());
    const byBackground = this.#styles.get(cell.fg);
    if (!byBackground.has(cell.bg)) byBackground.set(cell.bg, css(cell));
    return byBackground.get(cell.bg);
  }
}
