// The picture with its outlines, which zoom and pan together, and labels that keep their size.
const LABEL_HEIGHT = 18;
const LABEL_PADDING = 3;
const PAN_STEP = 60;
const MAX_SCALE = 32;
const DRAG_PIXELS = 4;
export const ZOOM_STEP = 1.5;

function addShape(parent, name, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

function boundsOf(polygon) {
  const xs = polygon.map(([x]) => x);
  const ys = polygon.map(([, y]) => y);
  return { left: Math.min(...xs), top: Math.min(...ys), right: Math.max(...xs), bottom: Math.max(...ys) };
}

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export class Viewer {
  #svg;
  #scene;
  #labels;
  #size = { width: 1, height: 1 };
  #view = { x: 0, y: 0, scale: 1 }; // screen = picture * scale + (x, y)
  #isFitted = true;
  #marks = [];
  #chosen = null;
  #hasLabels = true;
  #pointers = new Map();
  #ruler = document.createElement("canvas").getContext("2d");

  constructor(svg) {
    this.#svg = svg;
    [this.#scene, this.#labels] = svg.children;
    this.#ruler.font = `13px ${getComputedStyle(svg).fontFamily}`;
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.#draw())).observe(svg);
    svg.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    svg.onkeydown = (event) => this.#onKey(event);
    svg.onpointerdown = (event) => this.#pointers.set(event.pointerId, this.#pointOf(event));
    svg.onpointermove = (event) => this.#onDrag(event);
    svg.onpointerup = svg.onpointercancel = svg.onpointerleave = (event) => this.#pointers.delete(event.pointerId);
  }

  clear() {
    this.#marks = [];
    this.#chosen = null;
    this.#scene.replaceChildren();
    this.#labels.replaceChildren();
  }

  // `width` and `height` are the original's, which outlines refer to. The preview at `url` may be smaller.
  show(url, width, height) {
    this.#size = { width, height };
    addShape(this.#scene, "image", { href: url, width, height, preserveAspectRatio: "none" });
    this.fit();
  }

  // Returns a mark for each of `regions`, with its `outline` element. One without `text` has no label.
  outline(regions, language) {
    this.#ruler.lang = language;
    this.#labels.setAttribute("lang", language);
    this.#marks = regions.map(({ polygon, text }) => ({
      text,
      bounds: boundsOf(polygon),
      labelWidth: text ? this.#ruler.measureText(text).width + 2 * LABEL_PADDING : 0,
      outline: addShape(this.#scene, "polygon", { points: polygon.join(" "), class: text ? "word" : "unread" }),
    }));
    this.#draw();
    return this.#marks;
  }

  set hasLabels(value) {
    this.#hasLabels = value;
    this.#draw();
  }

  fit() {
    const { width, height } = this.#size;
    this.#centre(width / 2, height / 2, this.#fittingScale(width, height));
    this.#isFitted = true;
  }

  zoom(factor, x = this.#svg.clientWidth / 2, y = this.#svg.clientHeight / 2) {
    const view = this.#view;
    const fitting = this.#fittingScale(this.#size.width, this.#size.height);
    const scale = clamp(view.scale * factor, fitting / 2, Math.max(MAX_SCALE, fitting));
    const ratio = scale / view.scale;
    this.#moveTo(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
  }

  // Gives the mark's label first place, and pans to it if it is out of sight.
  choose(mark, isZoomed = false) {
    this.#chosen = mark;
    const { left, top, right, bottom } = mark.bounds;
    const shown = this.#onScreen(mark.bounds);
    const isInSight =
      shown.left >= 0 && shown.top >= 0 && shown.right <= this.#svg.clientWidth && shown.bottom <= this.#svg.clientHeight;
    if (!isZoomed && (isInSight || this.#isFitted)) return this.#draw();
    const closeUp = Math.min(this.#fittingScale(3 * (right - left), 6 * (bottom - top)), MAX_SCALE);
    this.#centre((left + right) / 2, (top + bottom) / 2, isZoomed ? Math.max(closeUp, this.#view.scale) : this.#view.scale);
  }

  #fittingScale(width, height) {
    return Math.min(this.#svg.clientWidth / width, this.#svg.clientHeight / height);
  }

  #centre(x, y, scale) {
    this.#moveTo(this.#svg.clientWidth / 2 - x * scale, this.#svg.clientHeight / 2 - y * scale, scale);
  }

  #pan(dx, dy) {
    this.#moveTo(this.#view.x + dx, this.#view.y + dy, this.#view.scale);
  }

  // The picture always reaches the middle of the stage, so it cannot be lost.
  #moveTo(x, y, scale) {
    const middleX = this.#svg.clientWidth / 2;
    const middleY = this.#svg.clientHeight / 2;
    this.#view = {
      x: clamp(x, middleX - this.#size.width * scale, middleX),
      y: clamp(y, middleY - this.#size.height * scale, middleY),
      scale,
    };
    this.#isFitted = false;
    this.#draw();
  }

  #onScreen({ left, top, right, bottom }) {
    const { x, y, scale } = this.#view;
    return { left: x + left * scale, top: y + top * scale, right: x + right * scale, bottom: y + bottom * scale };
  }

  #draw() {
    const { x, y, scale } = this.#view;
    this.#scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    const stage = { left: 0, top: 0, right: this.#svg.clientWidth, bottom: this.#svg.clientHeight };
    const others = this.#hasLabels ? this.#marks.filter((mark) => mark !== this.#chosen) : [];
    const taken = [];
    this.#labels.replaceChildren();
    for (const mark of [this.#chosen, ...others]) {
      const place = mark?.text && this.#freePlace(mark, stage, taken);
      if (!place) continue;
      taken.push(place);
      addShape(this.#labels, "rect", { x: place.left, y: place.top, width: mark.labelWidth, height: LABEL_HEIGHT });
      // Words come from pictures, so they only ever reach the page as text nodes.
      addShape(this.#labels, "text", { x: place.left + LABEL_PADDING, y: place.top + LABEL_HEIGHT / 2 }).textContent = mark.text;
    }
  }

  // Above the word, or else below it. A label with no room waits until the view is closer.
  #freePlace(mark, stage, taken) {
    const word = this.#onScreen(mark.bounds);
    if (!overlap(word, stage)) return null;
    const left = clamp(word.left, 0, stage.right - mark.labelWidth);
    return [word.top - LABEL_HEIGHT, word.bottom]
      .map((top) => clamp(top, 0, stage.bottom - LABEL_HEIGHT))
      .map((top) => ({ left, top, right: left + mark.labelWidth, bottom: top + LABEL_HEIGHT }))
      .find((place) => !taken.some((other) => overlap(place, other)));
  }

  #pointOf(event) {
    const { left, top } = this.#svg.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  #onWheel(event) {
    event.preventDefault();
    const { x, y } = this.#pointOf(event);
    this.zoom(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), x, y);
  }

  // One pointer pans, and two pinch.
  #onDrag(event) {
    const from = this.#pointers.get(event.pointerId);
    if (!from) return;
    const to = this.#pointOf(event);
    const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
    // Capturing at once would take each click from its outline.
    if (!this.#svg.hasPointerCapture(event.pointerId) && distance(from, to) < DRAG_PIXELS) return;
    this.#svg.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, to);
    const other = [...this.#pointers.values()].find((point) => point !== to);
    if (other) this.zoom(distance(to, other) / (distance(from, other) || 1), other.x, other.y);
    else this.#pan(to.x - from.x, to.y - from.y);
  }

  #onKey(event) {
    const actions = {
      ArrowLeft: () => this.#pan(PAN_STEP, 0),
      ArrowRight: () => this.#pan(-PAN_STEP, 0),
      ArrowUp: () => this.#pan(0, PAN_STEP),
      ArrowDown: () => this.#pan(0, -PAN_STEP),
      "+": () => this.zoom(ZOOM_STEP),
      "=": () => this.zoom(ZOOM_STEP),
      "-": () => this.zoom(1 / ZOOM_STEP),
      0: () => this.fit(),
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }
}
