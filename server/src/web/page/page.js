// Keeps the page fresh without losing the reader's place, and says so when it cannot.
"use strict";

const REFRESH_EVERY_MS = 3000;
const GIVE_UP_AFTER_MS = 15000;
let shownAt = new Date();

// The browser parses the answer itself, so no string ever becomes markup here.
function refresh() {
  if (document.hidden || !document.getSelection().isCollapsed) {
    return setTimeout(refresh, REFRESH_EVERY_MS);
  }
  const request = new XMLHttpRequest();
  request.open("GET", location.pathname + location.search);
  request.responseType = "document";
  request.timeout = GIVE_UP_AFTER_MS;
  request.onloadend = () => {
    show(request.status === 200 ? request.response : null, request.status);
    setTimeout(refresh, REFRESH_EVERY_MS);
  };
  request.send();
}

function show(page, status) {
  const [fresh, shown] = [page?.querySelector("main"), document.querySelector("main")];
  const notice = document.getElementById("offline");
  notice.hidden = Boolean(fresh);
  if (!fresh) {
    const problem = status ? `answers with status ${status}` : "does not answer";
    notice.textContent = `The coordinator ${problem}. This is its state at ${shownAt.toLocaleTimeString()}.`;
    return;
  }
  shownAt = new Date();
  document.title = page.title;
  if (!fresh.isEqualNode(shown)) {
    const focused = shown.contains(document.activeElement) && document.activeElement.getAttribute("href");
    shown.replaceWith(fresh);
    [...fresh.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
}

setTimeout(refresh, REFRESH_EVERY_MS);
