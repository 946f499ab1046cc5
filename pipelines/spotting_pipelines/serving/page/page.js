// Sends a file to the service, and shows the picture that the service decoded beside the words that it read.
import { Viewer, ZOOM_STEP } from "./viewer.js";

const byId = (id) => document.getElementById(id);
const viewer = new Viewer(byId("picture"));
let latest = { file: null, page: 1, pages: 1, row: null, url: null, request: null };

class Refusal extends Error {}

function say(message, failed = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("failed", failed);
}

// One Han character has different shapes in the three languages' fonts.
function languageOf(text) {
  if (/[\p{sc=Hiragana}\p{sc=Katakana}]/u.test(text)) return "ja";
  if (/\p{sc=Hangul}/u.test(text)) return "ko";
  return /\p{sc=Han}/u.test(text) ? "zh" : "en";
}

async function post(route, { file, page, request }) {
  const token = byId("token").value;
  // A header holds bytes, one to a character.
  const bearer = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const headers = token ? { Authorization: bearer } : {};
  const reply = await fetch(`v1/${route}?page=${page}`, { method: "POST", body: file, headers, signal: request.signal });
  byId("login").hidden = reply.status !== 401;
  if (reply.ok) return reply;
  if (reply.status === 401) {
    byId("token").select();
    byId("token").focus();
    throw new Refusal(token ? "That API token is wrong." : "Enter the API token.");
  }
  const row = await reply.json().catch(() => ({ error: `the service answered ${reply.status}` }));
  throw new Refusal(`${file.name}: ${row.error}`);
}

async function read(file, page = 1) {
  if (!file) return;
  latest.request?.abort();
  URL.revokeObjectURL(latest.url);
  const pages = file === latest.file ? latest.pages : 1;
  const own = { file, page, pages, row: null, url: null, request: new AbortController() };
  latest = own;
  viewer.clear();
  byId("words").replaceChildren();
  byId("side").hidden = true;
  showPager(own);
  say("Reading…");
  try {
    const preview = await post("preview", own);
    own.url = URL.createObjectURL(await preview.blob());
    own.pages = Number(preview.headers.get("X-Pages"));
    byId("hint").hidden = true;
    byId("tools").hidden = false;
    showPager(own);
    viewer.show(own.url, Number(preview.headers.get("X-Width")), Number(preview.headers.get("X-Height")));
    own.row = await (await post("read", own)).json();
    showWords(own.row);
  } catch (error) {
    if (own === latest) say(error instanceof Refusal ? error.message : `${file.name}: the service did not answer`, true);
  }
}

function showPager({ page, pages }) {
  byId("pager").hidden = pages === 1;
  byId("page").value = page;
  byId("page").max = pages;
  byId("pages").textContent = pages;
}

function turnTo(page) {
  if (Number.isInteger(page) && page >= 1 && page <= latest.pages) read(latest.file, page);
  else showPager(latest);
}

function showWords(row) {
  const regions = [...row.words, ...row.unread];
  const language = languageOf(row.text);
  byId("side").hidden = false;
  byId("words").lang = language;
  viewer.outline(regions, language).forEach((mark, index) => addLine(mark, regions[index]));
  byId("words").rows[0]?.setAttribute("tabindex", 0);
  const words = `${row.words.length} ${row.words.length === 1 ? "word" : "words"}`;
  const unread = row.unread.length ? `; ${row.unread.length} more found but not read, in grey` : "";
  say(`${words}, read by ${row.model}${unread}`);
}

// A line of the word list, linked to its outline.
function addLine(mark, { text, score }) {
  const line = byId("words").insertRow();
  // Words come from pictures, so they only ever reach the page as text nodes.
  line.insertCell().textContent = text ?? "not read";
  line.insertCell().textContent = score?.toFixed(2) ?? "";
  line.classList.toggle("unread", !text);
  line.tabIndex = -1;

  const pair = [line, mark.outline];
  for (const element of pair) {
    element.onmouseenter = () => pair.forEach((one) => one.classList.add("lit"));
    element.onmouseleave = () => pair.forEach((one) => one.classList.remove("lit"));
  }
  mark.outline.onclick = () => line.focus();
  line.onclick = () => viewer.choose(mark, true);
  line.onfocus = () => {
    document.querySelectorAll(".chosen").forEach((one) => one.classList.remove("chosen"));
    pair.forEach((one) => one.classList.add("chosen"));
    // The list is one stop for the Tab key.
    byId("words").querySelector("[tabindex='0']").tabIndex = -1;
    line.tabIndex = 0;
    viewer.choose(mark);
  };
  line.onkeydown = (event) => {
    const actions = {
      ArrowDown: () => line.nextElementSibling?.focus(),
      ArrowUp: () => line.previousElementSibling?.focus(),
      Home: () => line.parentElement.firstElementChild.focus(),
      End: () => line.parentElement.lastElementChild.focus(),
      Enter: () => line.click(),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  };
}

function copy(text) {
  // Unlike navigator.clipboard, this also works on a page that is not served over HTTPS.
  const fill = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text);
  };
  document.addEventListener("copy", fill, { once: true });
  say(document.execCommand("copy") ? "Copied." : "The browser refused to copy.");
}

byId("file").onchange = (event) => {
  read(event.target.files[0]);
  event.target.value = "";
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  read(latest.file, latest.page);
};
byId("zoom-in").onclick = () => viewer.zoom(ZOOM_STEP);
byId("zoom-out").onclick = () => viewer.zoom(1 / ZOOM_STEP);
byId("fit").onclick = () => viewer.fit();
byId("show-labels").onchange = (event) => (viewer.hasLabels = event.target.checked);
byId("previous").onclick = () => turnTo(latest.page - 1);
byId("next").onclick = () => turnTo(latest.page + 1);
byId("page").onchange = (event) => turnTo(event.target.valueAsNumber);
byId("copy-text").onclick = () => copy(latest.row.text);
byId("copy-json").onclick = () => copy(JSON.stringify(latest.row, null, 2));
document.onpaste = (event) => read(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") read(event.dataTransfer.files[0]);
};
