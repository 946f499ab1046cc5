// Words come from photographs, so they only ever reach the page as text nodes.
const byId = (id) => document.getElementById(id);
let latest = { file: null, row: null, url: null, request: null };

function say(message, failed = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("failed", failed);
}

function shape(parent, name, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

function show(row, url) {
  const picture = byId("picture");
  picture.setAttribute("viewBox", `0 0 ${row.width} ${row.height}`);
  // A browser cannot show every format that the service reads; the outlines then stand alone.
  shape(picture, "image", { href: url, width: row.width, height: row.height }).onerror = (event) => event.target.remove();
  const unit = 1 / picture.getScreenCTM().a;
  for (const word of row.words) {
    const mark = shape(picture, "g");
    const [x, y] = [0, 1].map((axis) => Math.min(...word.polygon.map((point) => point[axis])));
    const score = word.score.toFixed(2);
    shape(mark, "polygon", { points: word.polygon.join(" ") });
    const label = shape(mark, "text", { x: Math.max(x, 0), y: Math.max(y - 4 * unit, 13 * unit), "font-size": 13 * unit });
    label.textContent = `${word.text} ${score}`;
    const line = byId("words").insertRow();
    line.insertCell().textContent = word.text;
    line.insertCell().textContent = score;
    for (const element of [mark, line]) {
      element.onmouseenter = element.onmouseleave = (event) =>
        [mark, line].forEach((one) => one.classList.toggle("lit", event.type === "mouseenter"));
    }
  }
}

async function read(file) {
  if (!file) return;
  latest.request?.abort();
  URL.revokeObjectURL(latest.url);
  const own = (latest = { file, row: null, url: URL.createObjectURL(file), request: new AbortController() });
  byId("picture").replaceChildren();
  byId("words").replaceChildren();
  byId("side").hidden = true;
  say("Reading…");
  try {
    const token = byId("token").value;
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const reply = await fetch("v1/read", { method: "POST", body: file, headers, signal: own.request.signal });
    const row = await reply.json().catch(() => ({ error: `the service answered ${reply.status}` }));
    if (own !== latest) return;
    byId("login").hidden = reply.status !== 401;
    byId("hint").hidden = reply.ok;
    if (!reply.ok) return say(reply.status === 401 ? "Enter the API token." : `${file.name}: ${row.error}`, true);
    byId("side").hidden = false;
    show((own.row = row), own.url);
    say(`${row.words.length} ${row.words.length === 1 ? "word" : "words"}, read by ${row.model}`);
  } catch (error) {
    if (own === latest) say(`${file.name}: the service did not answer`, true);
  }
}

function copy(text) {
  // Unlike navigator.clipboard, this also works on a page that is not served over HTTPS.
  const fill = (event) => (event.preventDefault(), event.clipboardData.setData("text/plain", text));
  document.addEventListener("copy", fill, { once: true });
  say(document.execCommand("copy") ? "Copied." : "The browser refused to copy.");
}

byId("file").onchange = (event) => (read(event.target.files[0]), (event.target.value = ""));
byId("login").onsubmit = (event) => (event.preventDefault(), read(latest.file));
byId("copy-text").onclick = () => copy(latest.row.text);
byId("copy-json").onclick = () => copy(JSON.stringify(latest.row, null, 2));
document.onpaste = (event) => read(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") read(event.dataTransfer.files[0]);
};
