"use strict";

const byId = id => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token") ?? "";

// Class names are users' text, so they only ever go into textContent.
function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function bar([label, score]) {
  const row = element("div"), meter = element("i");
  meter.style.setProperty("--score", `${100 * score}%`);
  row.append(element("span", label), element("b", `${Math.round(100 * score)}%`), meter);
  return row;
}

function show(state) {
  byId("video").src = `data:image/jpeg;base64,${state.preview}`;
  byId("setup").textContent = `· ${state.setup}`;
  byId("answer").textContent = state.smoothed ?? "unsure";
  document.body.classList.toggle("unsure", state.smoothed === null);
  byId("bars").replaceChildren(...state.top.map(bar));
  byId("fps").textContent = state.fps?.toFixed(1) ?? "–";
  for (const [stage, ms] of Object.entries(state.ms)) {
    byId(stage).textContent = `${ms.toFixed(ms < 10 ? 2 : 1)} ms`;
  }
}

function setStatus(text) {
  byId("status").textContent = text;
  document.body.classList.toggle("stale", text !== "");
}

async function follow(frame) {
  try {
    const response = await fetch(`state?${new URLSearchParams({ token, after: frame })}`);
    const state = await response.json();
    if (state.frame === frame || state.frame < 0) {
      setStatus("Waiting for a frame.");
    } else {
      show(state);
      setStatus("");
    }
    setTimeout(follow, 0, state.frame);
  } catch {
    setStatus("The camera has stopped.");
    setTimeout(follow, 2000, frame);
  }
}

follow(-1);
