// Keeps times and figures current. Every page also works without it.
"use strict";

const REFRESH_MS = 5000;
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const main = () => document.querySelector("main");
// Countdowns follow the server's clock, whatever this machine's says.
const skew = main().dataset.now * 1000 - Date.now();

function spoken(seconds) {
  let left = Math.max(1, Math.round(seconds));
  const first = UNITS.findIndex(([, size]) => left >= size);
  return UNITS.slice(first, first + 2).flatMap(([unit, size]) => {
    const count = Math.floor(left / size);
    left %= size;
    return count ? [count + unit] : [];
  }).join(" ");
}

function tick() {
  for (const time of document.querySelectorAll("time[data-past]")) {
    const ahead = (Date.parse(time.dateTime) - Date.now() - skew) / 1000;
    const text = (ahead > 0 ? "in {}" : time.dataset.past).replace("{}", spoken(Math.abs(ahead)));
    if (time.textContent !== text) time.textContent = text;
  }
}

// A refresh would take away what someone is typing, selecting or scrolling through.
function inUse() {
  const within = (selector) => [...main().querySelectorAll(selector)];
  return !getSelection().isCollapsed
    || within(":focus-visible").length > 0
    || within("input").some((input) => input.value !== input.defaultValue)
    || within("[role=region]").some((box) => box.scrollTop || box.scrollLeft);
}

async function refresh() {
  if (!("live" in main().dataset)) return;
  const stale = document.getElementById("stale");
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.querySelector("main[data-now]");
    stale.hidden = fresh !== null;
    if (fresh) {
      const held = inUse();
      document.getElementById("held").hidden = !held;
      document.title = page.title;
      if (!held) main().replaceWith(fresh);
    }
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

// The button confirms the preview as it was made, not these newer choices.
document.querySelector("form[data-previews]")?.addEventListener("input", () => {
  document.getElementById("confirm")?.setAttribute("disabled", "");
});

setInterval(tick, 1000);
setTimeout(refresh, REFRESH_MS);
