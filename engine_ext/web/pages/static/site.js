// The pages work as plain links and forms. This adds what those cannot do.

const main = () => document.querySelector("main");

function enhance() {
  const format = { dateStyle: "medium", timeStyle: "short" };
  for (const time of document.querySelectorAll("time[data-local]")) {
    time.title ||= time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString("en-GB", format);
  }
  showFittingFields();
  document.querySelectorAll(".canvas:not(.fitted)").forEach(keepLegible);
}

// A picture that would be too small to read opens larger, at its start or where the case waits.
const LEAST_LETTERS = 9; // pixels
const MARKED = "[data-element]:is([stroke='#1d4ed8'], [stroke='#c81e1e'])"; // waiting, or failed
function keepLegible(canvas) {
  const texts = [...canvas.querySelectorAll("text")];
  if (!texts[0]?.getBoundingClientRect().height) return;
  const sizes = texts.map((each) => parseFloat(getComputedStyle(each).fontSize));
  const letters = texts[0].getScreenCTM().a * Math.min(...sizes);
  if (letters >= LEAST_LETTERS) return;
  zoom(canvas, LEAST_LETTERS / letters);
  const first = canvas.querySelector(MARKED) ?? canvas.querySelector(".node, [data-element]") ?? texts[0];
  const [at, frame] = [first, canvas].map((each) => each.getBoundingClientRect());
  canvas.scrollBy(at.left - frame.left - frame.width / 2, at.top - frame.top - frame.height / 2);
}

// data-if="measure=count measure=between" shows a part of a form only for those answers.
function showFittingFields() {
  for (const part of document.querySelectorAll("[data-if]")) {
    const answers = part.closest("form").elements;
    const conditions = part.dataset.if.split(" ").map((condition) => condition.split("="));
    part.hidden = !conditions.some(([name, value]) => answers[name].value === value);
    // What is out of sight is not checked or sent, so it cannot refuse the form.
    for (const field of part.querySelectorAll("input, select, textarea")) field.disabled = part.hidden;
  }
}

async function load(address, options) {
  const response = await fetch(address, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main")) throw new Error(`${response.status} ${response.statusText}`);
  return { response, page };
}

function complain(place, message) {
  const alert = document.createElement("p");
  Object.assign(alert, { className: "alert alert-danger", role: "alert", textContent: message });
  place.querySelector(":scope > .alert")?.remove();
  place.prepend(alert);
  return alert;
}

// Forms with typing that is not saved yet, other than the one that is being sent.
const typedForms = () => [...document.querySelectorAll(".inside main form.typed[method=post]:not([aria-busy])")];

// They take their twins' places on the next page. Each still acts on what it first showed.
function carryTyping(page) {
  for (const form of typedForms()) {
    const twin = page.getElementById(form.getAttribute("id"));
    if (twin?.getAttribute("action") !== form.getAttribute("action")) continue;
    twin.closest("details")?.setAttribute("open", "");
    twin.replaceWith(form);
  }
}

// A filter applies at once, and keeps the keyboard's focus and the place on the page.
let latestFilter;
async function applyFilter(form) {
  const address = new URL(form.action);
  address.search = new URLSearchParams(new FormData(form));
  latestFilter = address;
  form.ariaBusy = "true";
  const answer = await load(address).catch(() => null);
  if (latestFilter !== address) return;
  if (!answer?.response.ok || answer.response.redirected) return location.assign(address);
  const focused = document.activeElement.id;
  carryTyping(answer.page);
  main().replaceWith(answer.page.querySelector("main"));
  history.replaceState(null, "", address);
  document.getElementById(focused)?.focus({ preventScroll: true });
  enhance();
}

// The page stays, as it alone holds the chosen files and all that was typed.
function askToLogIn(form) {
  form.ariaBusy = null;
  const link = document.createElement("a");
  Object.assign(link, { href: document.querySelector(".brand").href, target: "_blank", textContent: "Log in, in a new tab" });
  complain(form, "Your login has ended, so nothing was saved. ").append(link, ", and then send this form again.");
  link.focus();
}

// A browser forgets chosen files and typing when it leaves a page, so this sends from within it.
async function sendInPlace(form, button, isRepeat) {
  const inputs = [...form.querySelectorAll("[type=file]")];
  const body = new FormData(form, button);
  try {
    const { response, page } = await load(form.action, { method: "POST", body });
    if (response.status === 401) return askToLogIn(form);
    const unsaved = page.getElementById("unsaved");
    if (unsaved && form.elements.csrf_token.value !== unsaved.elements.csrf_token.value && !isRepeat) {
      form.elements.csrf_token.value = unsaved.elements.csrf_token.value; // of the new login
      return sendInPlace(form, button, true);
    }
    for (const input of inputs) {
      const twin = page.querySelector(`[type=file][name="${CSS.escape(input.name)}"]`);
      if (twin) twin.files = input.files;
    }
    carryTyping(page);
    document.body.replaceWith(page.body);
    document.title = page.title;
    if (response.redirected) {
      history.pushState(null, "", response.url);
      addEventListener("popstate", () => location.reload());
      scrollTo(0, 0);
    }
    main().querySelector("[autofocus]")?.focus();
    enhance();
  } catch (error) {
    form.ariaBusy = null;
    if (!inputs.length) return complain(form, `No answer came (${error.message}). The server may be out of reach.`);
    for (const input of inputs) input.value = "";
    complain(form, `The file was not sent (${error.message}). It may have changed since you chose it, or the server is out of reach. Choose it again.`);
  }
}

// The server alone knows a form's conditions. Only parts that look different now are replaced,
// so that nothing is lost that was typed while it answered.
async function redraw(form, button) {
  if (button && !button.isConnected) return; // its rows have changed since it was pressed
  const sent = new URLSearchParams([...new FormData(form)].filter(([, value]) => typeof value === "string"));
  sent.set("redraw", button?.value ?? "");
  const answer = await load(form.action, { method: "POST", body: sent }).catch(() => null);
  if (answer?.response.status === 401) return complain(form, "Your login has ended. Send the form as it is, and you can log in without losing it.");
  if (!answer?.response.ok || answer.response.redirected) {
    return complain(form, "The form could not be updated. The task may be gone, or the server out of reach.");
  }
  const focused = document.activeElement.id;
  if (button?.value.startsWith("remove:")) button.closest("[role=group]").remove();
  for (const fresh of answer.page.querySelectorAll("[data-look]")) {
    const part = document.getElementById(fresh.id);
    if (!part || part === fresh) continue;
    if (part.dataset.look === fresh.dataset.look) part.hidden = fresh.hidden;
    else replacePart(part, fresh, sent);
  }
  document.getElementById(focused)?.focus({ preventScroll: true });
}

let redrawing = Promise.resolve();
const redrawInTurn = (form, button) => (redrawing = redrawing.finally(() => redraw(form, button)));

function replacePart(part, fresh, sent) {
  const uploads = fresh.querySelectorAll("[type=file]");
  part.querySelectorAll("[type=file]").forEach((input, place) => uploads[place] && (uploads[place].files = input.files));
  for (const input of part.querySelectorAll("input:enabled:not([type=checkbox], [type=radio], [type=file], [type=hidden]), textarea:enabled")) {
    const twin = fresh.querySelector(`[name="${CSS.escape(input.name)}"]:enabled`);
    if (twin && input.value !== sent.get(input.name)) twin.value = input.value;
  }
  part.replaceWith(fresh);
}

function confirmed(question, button) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  const yes = dialog.querySelector("[value=yes]");
  yes.textContent = button.textContent;
  yes.className = button.className.includes("danger") ? "btn btn-danger" : "btn btn-primary";
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

const LONGEST_CARRIED = 20_000; // bytes; the server carries no large form through a login
function mustKeepPage(form) {
  const isLong = new URLSearchParams(new FormData(form)).toString().length > LONGEST_CARRIED;
  return main().contains(form) && ("keepFiles" in form.dataset || typedForms().length || isLong);
}

let agreed;
document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post") return;
  if (button?.name === "redraw") {
    event.preventDefault();
    return redrawInTurn(form, button);
  }
  if (form.ariaBusy) return event.preventDefault(); // a double click must not act twice
  const question = button?.dataset.confirm ?? form.dataset.confirm;
  if (question && agreed !== form) {
    event.preventDefault();
    if (await confirmed(question, button)) {
      agreed = form;
      form.requestSubmit(button);
    }
    return;
  }
  agreed = null;
  form.ariaBusy = "true";
  if (mustKeepPage(form)) {
    event.preventDefault();
    sendInPlace(form, button);
  }
});

addEventListener("beforeunload", (event) => {
  if (typedForms().length) event.preventDefault();
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

document.addEventListener("change", ({ target }) => {
  showFittingFields();
  if (target.closest("[data-watched]")) redrawInTurn(target.form);
  if (target.matches("[data-live] :is(select, [type=range])")) applyFilter(target.form);
});

function zoom(canvas, factor) {
  const svg = canvas.querySelector("svg");
  const { clientWidth: width, clientHeight: height, scrollLeft: left, scrollTop: top } = canvas;
  svg.style.width = factor ? `${svg.getBoundingClientRect().width * factor}px` : "";
  canvas.classList.add("fitted");
  canvas.classList.toggle("zoomed", Boolean(factor));
  canvas.classList.toggle("cut", canvas.scrollWidth > canvas.clientWidth || canvas.scrollHeight > canvas.clientHeight);
  if (factor) canvas.scrollTo((left + width / 2) * factor - width / 2, (top + height / 2) * factor - height / 2);
}

document.addEventListener("click", ({ target }) => {
  const menu = target.closest(".menu-button");
  if (menu) menu.ariaExpanded = menu.ariaExpanded === "false";
  const button = target.closest("[data-zoom]");
  if (button) zoom(button.closest(".picture").querySelector(".canvas"), Number(button.dataset.zoom));
});

document.addEventListener("pointermove", (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") {
    event.target.closest?.(".canvas.zoomed")?.scrollBy(-event.movementX, -event.movementY);
  }
});

document.addEventListener("input", ({ target }) => target.form?.classList.add("typed"));

function offerReload(part) {
  const link = document.createElement("a");
  Object.assign(link, { href: part.dataset.refresh, textContent: "Reload the page" });
  part.replaceChildren("This has ended. ", link, " once you have saved what you typed.");
}

// A part with data-refresh shows work in progress. Once that is over, the whole page is new.
async function refresh() {
  const part = document.querySelector("[data-refresh]");
  const answer = part && !document.hidden && (await load(part.dataset.refresh).catch(() => null));
  if (answer?.response.ok && part.isConnected) {
    const fresh = answer.page.getElementById(part.id);
    if (fresh) part.replaceWith(fresh);
    else if (typedForms().length) return offerReload(part);
    else return location.replace(part.dataset.refresh);
  }
  setTimeout(refresh, 1500);
}

// A link with data-include gives way to the part of its page that has the same id.
async function include(link) {
  const answer = await load(link.href).catch(() => null);
  link.replaceWith(answer?.page.getElementById(link.id) ?? link);
}

enhance();
document.querySelectorAll("[data-include]").forEach(include);
setTimeout(refresh, 1000);
