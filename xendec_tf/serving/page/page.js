// Users' text reaches the page only through `textContent` and `value`, so it is never read as HTML.

const $ = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const entries = (count) => `${number(count)} ${count === 1 ? "entry" : "entries"}`;

let settings, languages;
let shown; // the request whose translation is on the page, and that translation
let timer, translating, filling;

async function call(path, options) {
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Try again in a moment.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (/API key|api_key/.test(error)) {
    askForKey();
    throw new Error(response.status === 403 ? "That key is not right." : "Enter the key first.");
  }
  throw new Error(error);
}

async function post(path, fields, signal) {
  const body = JSON.stringify({ ...fields, api_key: sessionStorage.getItem("key") });
  return (await call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal })).json();
}

function showError(error) {
  if (error?.name !== "AbortError") $("error").textContent = error?.message ?? "";
}

function askForKey() {
  sessionStorage.removeItem("key");
  $("key-form").hidden = false;
  $("key").focus();
}

// Languages

const language = (code) => languages.find((x) => x.code === code);
const targetsOf = (source) => (source === "auto" ? languages.flatMap((x) => x.targets) : language(source).targets);

function offer(select, choices, wanted) {
  select.replaceChildren(...choices.map(({ name, code }) => new Option(name, code)));
  if (choices.some((x) => x.code === wanted)) select.value = wanted;
}

function setLanguages(source, target) {
  const sources = languages.filter((x) => x.targets.length);
  offer($("source"), sources.length > 1 ? [...sources, { name: "Detect the language", code: "auto" }] : sources, source);
  const targets = new Set(targetsOf($("source").value));
  offer($("target"), languages.filter((x) => targets.has(x.code)), target);
  $("swap").hidden = !targetsOf($("target").value).includes($("source").value);
  $("text").lang = $("source").value.replace("auto", "");
  localStorage.setItem("languages", `${$("source").value} ${$("target").value}`);
  translate();
}

// Text

function originOf({ origin, match }) {
  const percent = Math.floor(100 * match + 1e-6);
  if (origin === "memory") return "A human translation, from the memory.";
  if (origin === "repaired") return `Adapted from the human translation of this text, which matches ${percent}%:`;
  return percent ? `By the model. The memory's nearest entry matches ${percent}%.` : "By the model.";
}

function show(request, answer) {
  const detected = answer?.detectedLanguage?.language;
  const isTranslated = Boolean(answer) && detected !== request.target;
  shown = answer && { ...request, source: detected ?? request.source, s: answer.translatedText };
  $("translation").classList.remove("stale");
  $("translation").textContent = answer?.translatedText ?? "";
  $("translation").lang = $("correction").lang = request.target;
  $("detected").textContent = detected ? `Read as ${language(detected).name}.` : "";
  $("origin").textContent = isTranslated ? originOf(answer) : "";
  $("old-source").textContent = answer?.old_source ?? "";
  const item = (name) => Object.assign(document.createElement("li"), { textContent: `Check: ${settings.doubts[name]}.` });
  $("doubts").replaceChildren(...(answer?.doubts ?? []).map(item));
  $("actions").hidden = !isTranslated;
  $("copy").textContent = "Copy";
}

function forget() {
  clearTimeout(timer);
  translating?.abort();
  $("translation").classList.add("stale");
  $("actions").hidden = true;
}

async function translate() {
  forget();
  const request = { q: $("text").value, source: $("source").value, target: $("target").value };
  translating = new AbortController();
  try {
    show(request, request.q.trim() ? await post("translate", request, translating.signal) : null);
    showError(null);
  } catch (error) {
    if (error.name !== "AbortError") show(request, null);
    showError(error);
  }
}

function setEditing(isEditing) {
  $("editor").hidden = !isEditing;
  for (const id of ["translation", "details", "actions"]) $(id).hidden = isEditing;
  for (const id of ["source", "target", "swap"]) $(id).disabled = isEditing;
  $("text").readOnly = isEditing;
  $("correction").value = shown.s;
  $(isEditing ? "correction" : "correct").focus();
}

async function saveCorrection() {
  await post("suggest", { ...shown, s: $("correction").value });
  setEditing(false);
  await translate();
  $("origin").textContent = "Saved. Everyone now gets your translation.";
  $("correct").focus();
}

// Catalogues

async function* objectsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function fillOnServer(file, source, target) {
  if (file.size > settings.catalogueLimit) throw new Error(`${file.name} is over ${settings.catalogueLimit / 2 ** 20} MiB.`);
  const body = new FormData();
  const fields = { source, target, api_key: sessionStorage.getItem("key") ?? "", file };
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  for await (const found of objectsOf(await call("catalogue", { method: "POST", body, signal: filling.signal }))) {
    if (found.error) throw new Error(found.error);
    if (found.file !== undefined) return found;
    if (found.done) Object.assign($("progress"), { max: found.total, value: found.done });
  }
  throw new Error("The server stopped before the file was filled.");
}

function reportOf({ exact, for_review, left_empty, left_alone, doubts }) {
  const parts = [`Filled ${entries(exact + for_review)}: ${number(exact)} from the memory, ${number(for_review)} to review.`];
  if (doubts[""]) parts.push(`${entries(doubts[""])} with a doubt, noted in the file.`);
  if (left_empty) parts.push(`No usable translation for ${entries(left_empty)}.`);
  for (const [why, count] of Object.entries(left_alone)) parts.push(`Left alone: ${entries(count)} ${why}.`);
  return parts.join(" ");
}

function setFilling(isFilling, report, isError = false) {
  $("progress").removeAttribute("value");
  $("progress").hidden = $("stop").hidden = !isFilling;
  $("choose").hidden = isFilling;
  $("download").hidden = true;
  $("report").textContent = report;
  $("report").classList.toggle("error", isError);
  $(isFilling ? "stop" : "choose").focus();
}

async function fill(file) {
  if (!file || !$("stop").hidden) return;
  const target = $("target").value;
  filling = new AbortController();
  setFilling(true, `Filling ${file.name} in ${language(target).name}…`);
  try {
    const found = await fillOnServer(file, $("source").value, target);
    const name = file.name.replace(/\.pot$/i, `.${target}.po`);
    const bytes = Uint8Array.from(atob(found.file), (character) => character.charCodeAt(0));
    setFilling(false, reportOf(found));
    URL.revokeObjectURL($("download").href);
    const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
    Object.assign($("download"), { href, download: name, textContent: `Download ${name}`, hidden: false }).focus();
  } catch (error) {
    const stopped = filling.signal.aborted;
    setFilling(false, stopped ? "Stopped." : error.message, !stopped);
  }
}

// Wiring

function onSubmit(id, action) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    action().catch(showError);
  };
}

async function start() {
  [settings, languages] = await Promise.all(["frontend/settings", "languages"].map(async (x) => (await call(x)).json()));
  const { source, target } = settings.language;
  languages.sort((a, b) => a.name.localeCompare(b.name));
  $("correct").hidden = !settings.suggestions;
  $("copy").hidden = !navigator.clipboard; // there is none without TLS, except on loopback

  $("source").onchange = $("target").onchange = () => setLanguages($("source").value, $("target").value);
  $("swap").onclick = () => {
    $("text").value = shown?.s ?? $("text").value;
    setLanguages($("target").value, $("source").value);
  };
  $("text").oninput = () => {
    forget();
    timer = setTimeout(translate, settings.frontendTimeout);
  };
  $("copy").onclick = () => navigator.clipboard.writeText(shown.s).then(() => ($("copy").textContent = "Copied"), showError);
  $("correct").onclick = () => setEditing(true);
  $("cancel").onclick = () => setEditing(false);
  $("editor").onkeydown = (event) => {
    if (event.key === "Escape") setEditing(false);
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("editor").requestSubmit();
  };
  onSubmit("editor", saveCorrection);
  onSubmit("key-form", async () => {
    sessionStorage.setItem("key", $("key").value);
    await post("translate", { q: " ", source: source.code, target: target.code }); // only to try the key
    $("key-form").hidden = true;
    showError(null);
    if (!$("editor").hidden) return $("correction").focus();
    $("text").focus();
    await translate();
  });

  $("choose").onclick = () => $("file").click();
  $("stop").onclick = () => filling.abort();
  $("file").onchange = () => fill($("file").files[0]).then(() => ($("file").value = ""));
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("catalogue").classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") fill(event.dataTransfer.files[0]);
  };

  setLanguages(...(localStorage.getItem("languages")?.split(" ") ?? [source.code, target.code]));
  if (settings.keyRequired && !sessionStorage.getItem("key")) askForKey();
  else $("text").focus();
}

start().catch(showError);
