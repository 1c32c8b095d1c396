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

const palette = ["#2563eb", "#d9480f", "#0f8a4b", "#9333ea", "#0e7490", "#be185d", "#854d0e"];
const colours = new Map();

function outline({ label, score, box: [left, top, right, bottom], unsure }, [width, height]) {
  if (!colours.has(label)) colours.set(label, palette[colours.size % palette.length]);
  const box = element("div");
  box.style.inset = [top / height, 1 - right / width, 1 - bottom / height, left / width]
    .map(share => `${100 * share}%`).join(" ");
  box.style.setProperty("--colour", colours.get(label));
  box.classList.toggle("doubt", unsure);
  box.append(element("span", `${label}${unsure ? "?" : ""} ${Math.round(100 * score)}%`));
  return box;
}

function tallied(objects) {
  const counts = new Map();
  for (const { label } of objects) counts.set(label, (counts.get(label) ?? 0) + 1);
  const commonest = [...counts].sort((a, b) => b[1] - a[1]);
  return commonest.map(([label, count]) => `${count}\u00a0${label}`).join(", ") || "nothing";
}

function show(state) {
  byId("video").src = `data:image/jpeg;base64,${state.preview}`;
  byId("setup").textContent = `· ${state.setup}`;
  byId("answer").textContent = state.objects ? tallied(state.objects) : state.smoothed ?? "unsure";
  if (state.objects) {
    byId("boxes").style.setProperty("--shape", state.size[0] / state.size[1]);
    byId("boxes").replaceChildren(...state.objects.map(own => outline(own, state.size)).reverse());
  }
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
