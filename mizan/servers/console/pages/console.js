// Updates the pending count and the inbox live. To avoid layout shifts under the pointer, a call
// that another approver decides is disabled in place, and new calls are appended.
const inbox = document.getElementById("inbox");
const byId = (id, root = document) => root.getElementById(id);
const currentUrl = location.pathname + location.search;
const title = document.title;
let events;
let refreshQueue = Promise.resolve();

async function refreshInbox() {
  const response = await fetch(currentUrl);
  if (!response.ok) return;
  const updatedPage = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const card of inbox.querySelectorAll("article:not(.gone)")) {
    const updatedCard = byId(card.id, updatedPage);
    if (!updatedCard) {
      card.classList.add("gone");
      card.querySelector("fieldset")?.setAttribute("disabled", "");
      card.querySelector("h2 .badge").textContent = inbox.dataset.gone;
    } else if (updatedCard.dataset.status !== card.dataset.status) {
      card.dataset.status = updatedCard.dataset.status;
      for (const selector of ["h2 .badge", ".votes"]) card.querySelector(selector).replaceWith(updatedCard.querySelector(selector));
      for (const button of card.querySelectorAll("button")) button.disabled = !updatedCard.querySelector(`.${button.className}`);
    } else if (updatedCard.dataset.votes !== card.dataset.votes) {
      card.dataset.votes = updatedCard.dataset.votes;
      card.querySelector(".votes").replaceWith(updatedCard.querySelector(".votes"));
    }
  }
  if (!byId("more")) return; // the single-approval page has no list
  const cards = [...byId("inbox", updatedPage).children];
  byId("nothing").hidden = cards.length > 0;
  inbox.append(...cards.filter((card) => !byId(card.id)));
  byId("more").replaceWith(byId("more", updatedPage));
}

function connectEvents() {
  events?.close();
  // Browsers limit connections per host, so a hidden tab releases its connection.
  if (document.hidden) return;
  events = new EventSource("/api/events?only=approvals");
  events.onerror = () => {
    byId("offline").hidden = false;
    if (events.readyState !== EventSource.CLOSED) return;
    // If the session has ended, reload to remove the protected content.
    fetch("/api/approvals?limit=1").then(({ status }) => status === 401 && location.assign(currentUrl), () => {});
    setTimeout(connectEvents, 5000);
  };
  events.addEventListener("approvals", ({ data }) => {
    const { pending } = JSON.parse(data);
    byId("offline").hidden = true;
    Object.assign(byId("pending"), { textContent: pending, hidden: !pending });
    document.title = pending ? `(${pending}) ${title}` : title;
    if (inbox) refreshQueue = refreshQueue.then(refreshInbox).catch(() => {});
  });
}

// Deciding a call or changing the language or theme reloads the page, so restore typed comments.
const drafts = JSON.parse(sessionStorage.drafts ?? "{}");
sessionStorage.removeItem("drafts");
for (const [id, text] of Object.entries(drafts)) {
  const field = byId(id)?.querySelector("textarea");
  if (field) field.value = text;
}
function saveDrafts({ target }) {
  const unsentFields = [...inbox.querySelectorAll("textarea")].filter((field) => field.value && field.form !== target);
  sessionStorage.drafts = JSON.stringify(Object.fromEntries(unsentFields.map((field) => [field.closest("article").id, field.value])));
}
inbox?.addEventListener("submit", saveDrafts);
for (const link of document.querySelectorAll(".settings a")) {
  link.addEventListener("click", (event) => {
    if (inbox) saveDrafts(event);
    if (!byId("try")) return;
    event.preventDefault();
    Object.assign(byId("try"), { action: link.href }).submit();
  });
}

document.addEventListener("visibilitychange", connectEvents);
addEventListener("beforeunload", () => events && (events.onerror = null));
connectEvents();
