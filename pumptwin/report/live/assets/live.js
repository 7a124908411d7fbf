// Text reaches the page only as text nodes, so that no name or reason is ever read as markup.
"use strict";

const EVERY_MS = 1000;
const PATIENCE_MS = 5000;
const OLD_S = 10;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const byId = (id) => document.getElementById(id);
const fill = (id, children) => byId(id).replaceChildren(...children);
const stat = (value, label, tone = "plain", ...more) =>
  element("div", tone, element("b", "", value), element("span", "", label), ...more);
const amount = (value) => value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 100 ? 2 : 0 });
const setting = (value) => (value == null ? "unknown" : value === 0 ? "off" : `${+(100 * value).toFixed(1)}%`);

function table(id, headers, rows) {
  fill(id, [
    element("thead", "", element("tr", "", ...headers.map((text) => element("th", "", text)))),
    element("tbody", "", ...rows.map((cells) => element("tr", "", ...cells))),
  ]);
}

function showStats({ now, currency }) {
  const link = now.link;
  const costs = [{ name: "real", cost: now.cost }, ...now.advice].filter((each) => each.cost != null);
  fill("stats", [
    ...(link
      ? [stat(link.up ? "Link up" : "Link down", `${link.url}, interruptions: ${link.interruptions}. ${link.fault}`, link.up ? "good" : "bad")]
      : []),
    ...costs.map((each) => stat(amount(each.cost) + (currency ? ` ${currency}` : ""), `cost so far, ${each.name}`)),
    ...Object.entries(now.facts).map(([label, value]) => stat(value, label)),
  ]);
}

function showLevels(state) {
  fill("levels", state.tanks.map((tank, index) => {
    const level = state.now.levels_m[index];
    if (level == null) return stat("no reading", tank.name, "bad");
    const gauge = Object.assign(element("meter", ""), { max: tank.height_m, value: level });
    return stat(`${level.toFixed(2)} m`, `${tank.name}, of ${tank.height_m} m`, "plain", gauge);
  }));
  if (!window.Plotly) return;
  const lines = state.lines.map((name, index) => ({
    name, x: state.times, y: state.levels_m[index], mode: "lines", line: { color: state.colours[index], width: 1.5 },
  }));
  const layout = {
    margin: { l: 48, r: 8, t: 8, b: 44 },
    xaxis: { type: "date" },
    yaxis: { title: { text: "m" }, rangemode: "tozero" },
    uirevision: "kept",
  };
  Plotly.react("chart", lines, layout, { displayModeBar: false, responsive: true });
}

function showSettings(state) {
  const { settings, advice } = state.now;
  const wishes = advice.filter((each) => each.settings.length);
  table("settings", ["Pump or valve", "Real", ...wishes.map((each) => `Advised by ${each.name}`)],
    state.drives.map((name, index) => [
      element("td", "", name),
      element("td", "", setting(settings[index])),
      ...wishes.map(({ settings: wished }) =>
        element("td", wished[index] === settings[index] ? "" : "warning", setting(wished[index]))),
    ]));
  fill("reasons", advice.filter((each) => each.reason).map((each) =>
    element("p", "callout plain", element("b", "", `${each.name}: `), each.reason)));
}

function show(state) {
  const now = state.now;
  document.title = `${now?.alarms.length ? "Alarm: " : ""}${state.plant}, ${state.title}`;
  fill("plant", [state.plant]);
  const age = now?.age_s > OLD_S ? ` (${Math.round(now.age_s)} s ago)` : "";
  fill("subtitle", [`${state.title}. ${now ? `Plant time ${now.time}${age}.` : "Waiting for the first reading."}`]);
  byId("content").hidden = !now;
  if (!now) return;
  fill("alarms", now.alarms.map((alarm) => element("p", "callout bad", `${alarm.text} Since ${alarm.from}.`)));
  showStats(state);
  showLevels(state);
  showSettings(state);
  table("past", ["From", "To", "Alarm"],
    state.past_alarms.map((alarm) => [alarm.from, alarm.to, alarm.text].map((text) => element("td", "", text))));
  document.body.dataset.ready = "";
}

async function refresh() {
  try {
    const reply = await fetch("state.json", { signal: AbortSignal.timeout(PATIENCE_MS) });
    show(await reply.json());
    byId("stopped").hidden = true;
  } catch {
    byId("stopped").hidden = false;
  }
  setTimeout(refresh, EVERY_MS);
}

refresh();
