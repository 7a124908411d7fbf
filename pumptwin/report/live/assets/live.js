// Text reaches the page only as text nodes, so that no name or reason is ever read as markup.
"use strict";

const PATIENCE_MS = 5000;
const RETRY_MS = 1000;
const CHARTS_EVERY = 3; // replies
const TOUCH = innerWidth <= 600 || matchMedia("(pointer: coarse)").matches;
const ENDINGS = { finished: "The run has finished", stopped: "The run was stopped", failed: "The run has failed" };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const age = (s) => (s < 120 ? `${Math.round(s)} s` : s < 7200 ? `${Math.round(s / 60)} min` : `${Math.round(s / 3600)} h`);
const line = (tone, text, aside) => element("p", `callout ${tone}`, text, ...(aside ? [element("small", "", aside)] : []));

// What has not changed is left alone, so that it can be selected, and a screen reader says it once.
function fill(place, children) {
  if (element("div", "", ...children).innerHTML !== place.innerHTML) place.replaceChildren(...children);
}

function showCell(id, tone, heading, detail) {
  byId(id).className = tone;
  fill(byId(id), [element("b", "", heading), element("span", "", detail)]);
}

function showStatus({ now, alarms, ending, plant, title }) {
  if (ending) showCell("control", ending.how === "failed" ? "bad" : "plain", ENDINGS[ending.how], ending.verdict);
  else if (now) showCell("control", now.control.who === "unknown" ? "warning" : "plain", now.control.headline, now.control.why);
  else showCell("control", "plain", "Control is unknown", "Waiting for the first reading.");
  if (!now) showCell("freshness", "plain", "No values yet", "");
  else if (ending) showCell("freshness", "plain", "Last values", now.time);
  else if (now.stale || !now.link.up) showCell("freshness", "warning", `No values for ${age(now.age_s)}`, now.time);
  else showCell("freshness", "plain", now.age_s < 3 ? "Values are live" : `Values ${age(now.age_s)} old`, now.time);
  const count = `${alarms.length ? counted(alarms.length, "alarm") : "No alarms"}${ending ? " at the end" : ""}`;
  if (!alarms.length && (!now || now.stale)) showCell("count", "plain", "Alarms unknown", "");
  else showCell("count", alarms[0]?.priority ?? "plain", count, alarms[0]?.text ?? "");
  const news = ending ? ENDINGS[ending.how] : alarms.length ? count : now?.stale && "No values";
  document.title = `${news ? `${news}: ` : ""}${plant}, ${title}`;
  document.body.classList.toggle("stale", Boolean(now?.stale));
}

function showStation({ now, alarms, ending }) {
  showState(byId("schematic"), { ...now, alarms });
  fill(byId("advice"), (ending ? [] : now.advice).map(({ name, wish, reason }) =>
    element("p", "", element("b", "", name), ` asks for ${wish}.`, element("span", "caption", reason))));
  const { url, up, interruptions, fault } = now.link;
  const link = `${url} is ${up ? "up" : "down"}${interruptions ? `, after ${counted(interruptions, "interruption")}` : ""}. ${fault}`;
  fill(byId("facts"), Object.entries({ ...now.facts, Link: link }).flatMap(([label, value]) =>
    [element("dt", "", label), element("dd", "", value)]));
}

function showPast({ past_alarms: past, past_count: count, controllers }) {
  fill(byId("past"), past.map((alarm) => {
    const times = alarm.times > 1 ? `${alarm.times} times in` : "for";
    const under = controllers.length > 1 ? `, under ${alarm.controller}` : "";
    return line(alarm.priority, alarm.text, `${alarm.from}, ${times} ${alarm.lasted}${under}`);
  }));
  byId("past-count").textContent = !count ? "None." : count > past.length ? `These are ${past.length} of ${counted(count, "alarm")}.` : "";
}

const drawn = {};

function draw(id, { data, layout }, tank) {
  const axis = { gridcolor: "#e9edf1", zerolinecolor: "#c5ccd5", automargin: true };
  const template = { layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2530" },
    dragmode: TOUCH ? false : "zoom", // so that a swipe scrolls the page
    hovermode: "x",
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    margin: { l: 44, r: 8, t: 8, b: 40 },
    xaxis: axis,
    yaxis: axis,
  } };
  const figure = JSON.stringify([data, layout]);
  if (drawn[id] === figure) return;
  drawn[id] = figure;
  byId(id).style.height = `${layout.height}px`;
  Plotly.react(id, data, { ...layout, template, uirevision: tank }, { displayModeBar: false, responsive: true, showTips: false });
}

let charts = null;

function showCharts() {
  if (!charts || !window.Plotly) return;
  const { tank, levels, plan } = charts;
  draw("levels", levels, tank);
  byId("planned").hidden = !plan;
  if (!plan) return;
  draw("plan", plan, tank);
  byId("planned").querySelector(".caption").textContent = plan.caption;
}

function show(state) {
  showStatus(state);
  fill(byId("plant"), [state.plant]);
  fill(byId("subtitle"), [`${state.title}. This page only reads.`]);
  fill(byId("ending"), (state.ending?.findings ?? []).map(({ tone, text }) => line(tone, text)));
  fill(byId("alarms"), state.alarms.map((alarm) => line(alarm.priority, alarm.text, `since ${alarm.from}`)));
  fill(byId("tank"), state.tanks.map((name) => element("option", "", name)));
  byId("tank").disabled = Boolean(state.ending) || state.tanks.length < 2;
  byId("content").hidden = !state.now;
  if (!state.now) return;
  showStation(state);
  showPast(state);
  if (state.charts) {
    charts = state.charts;
    showCharts();
  }
  document.body.dataset.ready = "";
}

function showSilence(heardAt) {
  showCell("control", "bad", "Control is unknown", "pumptwin does not answer. It was killed or has hung, or the way to it is cut.");
  showCell("freshness", "warning", `No values for ${age((Date.now() - heardAt) / 1000)}`, "Below is the last seen.");
  showCell("count", "plain", "Alarms unknown", "");
  document.title = "No answer from pumptwin";
  document.body.classList.add("stale");
}

async function get(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply;
}

// It carries on after the end too, since the same command may resume the run on this port.
async function follow() {
  let replies = 0;
  let [state, heardAt] = [null, Date.now()];
  for (;;) {
    try {
      if (!replies) {
        const markup = await (await get("schematic.html")).text();
        byId("schematic").innerHTML = markup;
      }
      const tank = Math.max(byId("tank").selectedIndex, 0);
      const wanted = !document.hidden && (replies % CHARTS_EVERY === 0 || charts?.tank !== state?.tanks[tank]);
      state = await (await get(`state.json?tank=${tank}${wanted ? "&charts" : ""}${replies ? "&wait" : ""}`)).json();
      [replies, heardAt] = [replies + 1, Date.now()];
    } catch {
      replies = 0;
      if (!state?.ending) showSilence(heardAt);
    }
    if (replies) show(state);
    else if (state?.now) showState(byId("schematic"), { ...state.now, alarms: state.alarms });
    if (!replies || state.ending) await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

byId("schematic").addEventListener("click", ({ target }) => {
  const tank = target.closest("[data-tank]")?.dataset.tank;
  if (!tank || byId("tank").disabled) return;
  byId("tank").selectedIndex = +tank;
  byId("levels").scrollIntoView({ block: "center" });
});
addEventListener("load", showCharts);
follow();
