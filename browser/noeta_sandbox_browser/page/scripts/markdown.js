// Collects Markdown. Breaks and markers wait for text, so empty elements leave no trace.

const GAPS = ["", " ", "\n", "\n\n"];
const [SPACE, LINE, PARAGRAPH] = [1, 2, 3];

class Markdown {
  text = "";
  /** The length, with room for the backslash that any line may later get. */
  size = 0;
  gap = 0;
  marker = "";
  opener = "";
  /** Above zero in a link, heading or table cell, which must stay on one line. */
  inlineDepth = 0;

  separate(gap) {
    if (this.inlineDepth) gap = Math.min(gap, SPACE);
    this.gap = Math.max(this.gap, gap);
  }

  append(text) {
    this.text += text;
    this.size += text.length + (text.match(/\n/g)?.length ?? 0);
  }

  write(text) {
    this.append((this.text ? GAPS[this.gap] : "") + this.marker + this.opener + text);
    this.gap = 0;
    this.marker = this.opener = "";
  }

  /** Text whose white space collapses. */
  flow(text) {
    if (/^\s/.test(text)) this.separate(SPACE);
    const words = oneLine(text);
    if (words) this.write(words);
    if (/\s$/.test(text)) this.separate(SPACE);
  }

  verbatim(text) {
    if (this.inlineDepth) this.flow(text);
    else this.write(text.replace(/[\x00-\x08\x0b-\x1f\x85\u2028\u2029]/g, " "));
  }

  inline(body) {
    this.inlineDepth++;
    body();
    this.inlineDepth--;
  }

  /** Puts delimiters around what `body` writes, if it writes anything. */
  wrap(open, close, body) {
    const { opener, size } = this;
    this.opener += open;
    body();
    if (this.size === size) this.opener = opener;
    else this.append(close);
  }

  fenced(body) {
    if (this.inlineDepth) return this.block(SPACE, "", body);
    this.block(PARAGRAPH, "", () => this.wrap("```\n", "\n```", () => {
      body();
      if (!this.opener && this.text.endsWith("\n")) this.text = this.text.slice(0, -1);
    }));
  }

  block(gap, marker, body) {
    this.separate(gap);
    const marks = marker && !this.inlineDepth;
    if (marks) this.marker = marker;
    body();
    if (marks) this.marker = "";
    this.separate(gap);
  }

  /** Writes the structure that `element` stands for around the content that `body` writes. */
  element(element, style, body) {
    const tag = element.localName;
    const isBlock = !/^(inline|contents|ruby|math)/.test(style.display);
    if (/^h[1-6]$/.test(tag)) {
      this.block(PARAGRAPH, `${"#".repeat(tag[1])} `, () => this.inline(body));
    } else if (tag === "li") {
      this.block(LINE, listMarker(element), body);
    } else if (tag === "pre" && !this.inlineDepth) {
      this.fenced(body);
    } else if (tag === "a" && /^(?!javascript:|#?$)/i.test(element.getAttribute("href") ?? "")) {
      const target = clip(oneLine(element.getAttribute("href")), 200);
      this.block(isBlock ? LINE : 0, "", () => {
        this.wrap("[", `](${target})`, () => this.inline(body));
      });
    } else if (tag === "code" && !isBlock && !style.computed.whiteSpace.startsWith("pre")) {
      this.wrap("`", "`", body);
    } else if ((tag === "del" || tag === "s") && !isBlock) {
      this.wrap("~~", "~~", body);
    } else if (tag === "sup" && !element.querySelector("a") && !element.closest("a")) {
      this.wrap("^", "", body);
    } else if (tag === "blockquote") {
      this.block(PARAGRAPH, "> ", body);
    } else if (tag === "br") {
      this.separate(LINE);
    } else if (isBlock) {
      const standsApart = (/^(p|dl)$/.test(tag) || isTable(element)) && !element.closest("li");
      this.block(standsApart ? PARAGRAPH : LINE, "", body);
    } else {
      this.block(style.display.startsWith("inline-") || tag === "text" ? SPACE : 0, "", body);
    }
  }

  /** Each of `cells` writes one cell's content. */
  row(cells, isHeader) {
    this.separate(LINE);
    this.write("|");
    this.isInRow = true;
    for (const cell of cells) {
      this.gap = SPACE;
      this.inline(cell);
      this.append(" |");
    }
    this.isInRow = false;
    if (isHeader) this.append(`\n|${" --- |".repeat(cells.length)}`);
    this.separate(LINE);
  }
}

function listMarker(item) {
  const depth = lineage(item).filter((node) => node.localName === "li").length - 1;
  const indent = "  ".repeat(Math.min(depth, 8));
  const list = item.parentElement;
  if (list?.localName !== "ol") return `${indent}- `;
  const position = [...list.children].indexOf(item);
  const first = list.reversed && !list.hasAttribute("start") ? list.children.length : list.start;
  return `${indent}${item.value || first + (list.reversed ? -position : position)}. `;
}
