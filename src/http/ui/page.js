// Everything from the cluster goes into the page through `append`, which makes text of it and never markup.

const REFRESH_MS = 1000;
const PATIENCE_MS = 10000;

/** The filters and pages. They are kept in the address, so that a view can be reloaded or passed on. */
const view = new URLSearchParams(location.hash.slice(1));
const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

const span = (className, ...children) => make("span", className, ...children);
const code = (text) => make("code", "", text);
const number = (value) => value.toLocaleString("en");
const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;

function size(bytes) {
  if (bytes == null) return null;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function table(headings, rows) {
  if (!rows.length) return make("p", "dim", "None");
  const line = (tag) => (cells) => make("tr", "", cells.map((cell) => make(tag, "", cell)));
  return make("table", "", headings && make("thead", "", line("th")(headings)), make("tbody", "", rows.map(line("td"))));
}

function summary(it) {
  const card = (title, colour, value, ...note) =>
    make("div", "card", span("dim", title), make("strong", colour, value), span("dim", ...note));
  const hasMaster = it.master != null;
  const colour = hasMaster ? it.colour : "red";
  const busy = ["unassigned", "initializing", "relocating"].filter((state) => it[state]);
  const copies = [`${number(it.active)} of ${count(it.copies, "copy", "copies")} active`];
  const voters = it.voters.map((voter) => span(`tag ${voter.active || !hasMaster ? "dim" : "red"}`, voter.name));
  const spare = it.failures_tolerated;
  const silent = it.unreachable > 0 && span("red", `, ${number(it.unreachable)} unreachable`);
  return [
    it.reason != null && make("p", "alert", make("b", "", hasMaster ? "Not a member: " : "No master: "), it.reason),
    card("Health", colour, colour, copies.concat(busy.map((state) => `${number(it[state])} ${state}`)).join(", ")),
    hasMaster
      ? card("Can take", spare ? "green" : "yellow", spare ? count(spare, "failure") : "no failure", "Voters ", voters)
      : card("Can take", "red", "no writes", voters.length > 0 && "Last known voters ", voters),
    card("Master", hasMaster ? "" : "red", it.master ?? "none", `Term ${number(it.term)}`),
    card("Members", "", number(it.servers + it.clients), `${count(it.servers, "server")}, ${count(it.clients, "client")}`, silent),
    card("State", "", size(it.state_bytes) ?? "not loaded", `Revision ${number(it.revision)}`),
  ];
}

function member(it) {
  const load = it.load ?? {};
  const roles = it.roles.map((role) => (role === "master" ? "master-eligible" : role));
  return [
    [make("b", "", it.name), " ", it.master && span("tag blue", "master"), it.voter && span("tag dim", "voter")],
    [span(it.status, it.status), !it.ready && span("yellow", ", not ready")],
    it.kind === "client" ? "client" : roles.join(", ") || "none",
    it.address ?? it.host.name,
    load.cpu_percent?.toFixed(0).concat(" %"),
    size(load.memory_bytes),
    load.load_1m?.toFixed(2),
    size(load.disk_free_bytes),
    span("dim", Object.entries(it.attributes).map((pair) => pair.join("=")).join(" ")),
  ];
}

function chip([shard, isPrimary, state]) {
  const element = span(`chip ${state.toLowerCase()}${isPrimary ? " primary" : ""}`, shard);
  element.title = `Shard ${shard}, ${isPrimary ? "primary" : "replica"}, ${state.toLowerCase()}`;
  return element;
}

function grid({ indices, servers, unassigned }) {
  if (!indices.rows.length) return table(null, []);
  const cell = ({ copies, hidden }) => [...copies.map(chip), hidden > 0 && span("dim", `+${number(hidden)}`)];
  const heading = (index) => [make("b", index.colour, index.name), `${count(index.shards, "shard")} × ${index.replicas + 1}`];
  const rows = servers.rows.map((server) => [make("b", "", server.name), ...server.cells.map(cell)]);
  if (unassigned.some(({ copies }) => copies.length)) rows.unshift([span("red", "Unassigned"), ...unassigned.map(cell)]);
  return table(["", ...indices.rows.map(heading)], rows);
}

const moment = (it) => [span("dim", new Date(it.at).toLocaleTimeString("en-GB")), span(it.kind, it.text)];
const task = (it) => [it.name, it.kind, it.owner ?? span("yellow", "unassigned"), it.fence];
const lock = (it) => [it.name, it.owner, it.fence, it.waiting, code(it.value)];
const key = (it) => [code(it.key), code(it.value), size(it.bytes), it.revision, it.lease];

const parts = {
  summary,
  grid,
  members: ({ rows }) =>
    table(["Name", "Status", "Roles", "Address", "CPU", "Memory", "Load", "Disk free", "Attributes"], rows.map(member)),
  timeline: (entries) => table(null, entries.map(moment)),
  tasks: ({ rows }) => table(["Name", "Kind", "Owner", "Fence"], rows.map(task)),
  locks: ({ rows }) => table(["Name", "Holder", "Fence", "Waiting", "Value"], rows.map(lock)),
  keys: ({ rows }) => table(["Key", "Value", "Size", "Revision", "Lease"], rows.map(key)),
};

/** Fills in a table's filter and buttons, and gives the function that brings them up to date. */
function pager(element) {
  const name = element.dataset.pager;
  const page = () => Number(view.get(`${name}_page`)) || 0;
  const input = Object.assign(make("input"), { type: "search", value: view.get(name) ?? "" });
  input.placeholder = input.ariaLabel = element.dataset.hint;
  const turnTo = (wanted) => {
    for (const [key, value] of [[name, input.value], [`${name}_page`, wanted]]) value ? view.set(key, value) : view.delete(key);
    history.replaceState(null, "", `#${view}`);
    refresh();
  };
  input.oninput = () => turnTo(0);
  const button = (text, ariaLabel, step) =>
    Object.assign(make("button", "", text), { ariaLabel, onclick: () => turnTo(Math.max(0, page() + step)) });
  const [back, forward, range] = [button("‹", "Previous page", -1), button("›", "Next page", 1), span("")];
  element.append(range, back, forward, input);
  return (overview) => {
    const { rows, first, total, more } = overview[name] ?? overview.grid[name];
    if (!rows.length && first > 0) return turnTo(0);
    range.textContent = `${number(first + 1)}–${number(first + rows.length)}${total ? ` of ${number(total)}` : ""}`;
    [back.disabled, forward.disabled] = [first === 0, !more];
    range.hidden = back.hidden = forward.hidden = first === 0 && !more;
  };
}

const pagers = [...document.querySelectorAll("[data-pager]")].map(pager);
const drawn = {};

function draw(overview) {
  const { cluster, node, master, colour } = overview.summary;
  document.title = `${cluster}: ${master == null ? "no master" : colour}`;
  for (const [id, text] of [["cluster", cluster], ["viewpoint", `as ${node} sees it`]]) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
  for (const [id, render] of Object.entries(parts)) {
    // Drawing what has not changed would only lose the reader's selection.
    const json = JSON.stringify(overview[id]);
    if (drawn[id] !== json) byId(id).replaceChildren(...[render(overview[id])].flat().filter(Boolean));
    drawn[id] = json;
  }
  pagers.forEach((update) => update(overview));
}

let timer, latest;

async function refresh() {
  clearTimeout(timer);
  const mine = (latest = {});
  let problem = null;
  try {
    const response = await fetch(`/_ui/overview?${view}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const body = await response.json();
    if (!response.ok) throw new Error(body.error.reason);
    if (mine === latest) draw(body);
  } catch (error) {
    problem = `This server does not answer (${error.message}). What follows is the last that it said.`;
  }
  if (mine !== latest) return;
  Object.assign(byId("offline"), { hidden: !problem, textContent: problem });
  document.querySelector("main").classList.toggle("stale", Boolean(problem));
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
