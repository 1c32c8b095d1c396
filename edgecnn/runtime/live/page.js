"use strict";

const byId = id => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token") ?? "";

// Class names are users' text, so they only ever go into textContent.
function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function bar([label, score]) {
  const row = element("div");
  const meter = element("i");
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

function countRow([label, count, isAlarm]) {
  const row = element("div");
  row.classList.toggle("alarm", isAlarm && count > 0);
  row.append(element("dt", label), element("dd", count.toLocaleString("en")));
  return row;
}

function eventRow({ frame, time, text, alarm }) {
  const row = element("li");
  const thumbnail = element("img");
  thumbnail.alt = "";
  thumbnail.src = `thumbnail?${new URLSearchParams({ token, of: frame })}`;
  row.classList.toggle("alarm", alarm);
  const clock = new Date(1000 * time).toLocaleTimeString("en-GB");
  row.append(thumbnail, element("span", text), element("time", clock));
  return row;
}

let eventRows = new Map();

// Rows are kept, so that a thumbnail is fetched once and a line can be selected.
function showEvents(events) {
  const keyOf = event => `${event.frame} ${event.time}`;
  if (events.map(keyOf).join() === [...eventRows.keys()].join()) return;
  eventRows = new Map(events.map(event => [keyOf(event), eventRows.get(keyOf(event)) ?? eventRow(event)]));
  byId("events").replaceChildren(...eventRows.values());
}

async function show(state) {
  // Decoded first, or the new answer would stand beside the old picture for a moment.
  const picture = byId("video").cloneNode();
  picture.src = `data:image/jpeg;base64,${state.preview}`;
  await picture.decode();
  byId("video").replaceWith(picture);
  byId("setup").textContent = `· ${state.setup}`;
  byId("answer").textContent = state.answer;
  byId("reason").textContent = state.reason;
  if (state.size) byId("boxes").style.setProperty("--shape", state.size[0] / state.size[1]);
  const boxes = (state.objects ?? []).map(box => outline(box, state.size));
  byId("boxes").replaceChildren(...boxes.reverse());
  document.body.classList.toggle("unsure", state.unsure);
  byId("bars").replaceChildren(...state.bars.map(bar));
  document.body.classList.toggle("alarmed", state.alarm);
  byId("counts").replaceChildren(...state.counts.map(countRow));
  showEvents(state.events);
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
      await show(state);
      setStatus("");
    }
    setTimeout(follow, 0, state.frame);
  } catch {
    setStatus("The camera has stopped.");
    setTimeout(follow, 2000, frame);
  }
}

follow(-1);
