// A rhea sender, or with a group a receiver, that writes all it does into a history.
// It goes from router to router whenever anything ends. Commands are lines on standard input.
"use strict";

const fs = require("node:fs");
const readline = require("node:readline");
const { setInterval, setTimeout } = require("node:timers");
const rhea = require("rhea");

const given = JSON.parse(process.argv[2]);
const { ports, topic, group, file, first_link, rate } = given;
// For a receiver that is no partition receiver, and for a sender of delayed messages or of batches.
const { source = `${topic}/group.id/${group}`, name, selector, container_id } = given;
const { delay_ms, batch_size } = given;
const BATCH_FORMAT = 0x80013700;
const TICK_MS = 100;
const SILENCE_MS = 5000;
// A session of rhea holds 2,048 unsettled deliveries.
const WINDOW = 2000;
const CREDIT = 1000;
const PADDING = " ".repeat(80);

let lines = [];
let attempts = 0;
let isPaused = false;
let isStopping = false;
let marker = "";
let current;

const note = (event, words, at = Date.now()) => lines.push(`${at} ${event} ${topic} ${words}\n`);

function send(connection) {
  const link = first_link + attempts;
  const step = batch_size ?? 1;
  let [sender, number, unsettled, allowance, last] = [undefined, 0, 0, 0, Date.now()];
  const open = () => {
    sender = connection.open_sender(topic);
    for (const outcome of ["accepted", "rejected"]) {
      sender.on(outcome, ({ delivery }) => {
        delivery.ids.forEach((id) => note(outcome, id));
        unsettled -= step;
      });
    }
  };
  const next = () => {
    const id = `${link}.${number}`;
    const message = { body: id + PADDING + marker, application_properties: { rest: number % 2 } };
    note("sent", id);
    if (delay_ms) {
      const due = Date.now() + Math.ceil(Math.random() * delay_ms);
      note("due", id, due);
      message.message_annotations = { "x-opt-delivery-time": due };
    } else if (number % 1000 === 999 && !marker && !batch_size) {
      // One in a thousand is to be rejected.
      message.message_annotations = { "x-opt-bridge.partition": "none" };
    }
    number++;
    marker = "";
    return { id, message };
  };
  if (batch_size) {
    putToken(connection, open);
  } else {
    open();
  }
  return () => {
    allowance = Math.min(WINDOW, allowance + ((Date.now() - last) * rate) / 1000);
    last = Date.now();
    while (allowance >= step && !isStopping && sender?.sendable() && unsettled < WINDOW) {
      const all = Array.from({ length: step }, next);
      const delivery = batch_size ? sendBatch(sender, all) : sender.send(all[0].message);
      delivery.ids = all.map((it) => it.id);
      [allowance, unsettled] = [allowance - step, unsettled + step];
    }
    return unsettled;
  };
}

// After this the router treats the connection as that of an Event Hubs SDK.
function putToken(connection, then) {
  const application_properties = { operation: "put-token", name: `sb://router/${topic}` };
  connection.open_receiver("$cbs").once("message", then);
  connection.open_sender("$cbs").once("sendable", ({ sender }) => {
    sender.send({ message_id: "token", application_properties, body: "any" });
  });
}

function sendBatch(sender, events) {
  const body = rhea.message.data_sections(events.map((it) => rhea.message.encode(it.message)));
  return sender.send(rhea.message.encode({ body }), undefined, BATCH_FORMAT);
}

// Each tick settles what has come, the newest first, and keeps a few for the next.
function receive(connection) {
  const receiver = connection.open_receiver({
    source: selector ? { ...source, filter: rhea.filter.selector(selector) } : source,
    name,
    credit_window: 0,
    autoaccept: false,
  });
  let held = [];
  receiver.on("message", ({ message, delivery }) => {
    const place = ["partition", "offset"].map((it) => message.message_annotations[`x-opt-bridge.${it}`]);
    const id = `${message.body.trimEnd()}@${place.join(":")}`;
    note("delivered", `${group} ${id}`);
    held.push({ id, delivery, waits: Math.random() < 0.01 ? 3 : 0 });
  });
  return () => {
    for (const { id, delivery } of held.filter((it) => it.waits-- === 0).reverse()) {
      note("finished", `${group} ${id}`);
      delivery.accept();
    }
    held = held.filter((it) => it.waits >= 0);
    if (!isPaused && receiver.is_open() && receiver.credit < CREDIT / 2) {
      receiver.add_credit(CREDIT - receiver.credit);
    }
    return 0;
  };
}

function connect() {
  const container = rhea.create_container({ id: container_id });
  const port = ports[(first_link + ++attempts) % ports.length];
  const options = { host: "127.0.0.1", port, reconnect: false, idle_time_out: SILENCE_MS };
  const connection = container.connect(options);
  const attempt = { heard: Date.now(), step: (group ? receive : send)(connection) };
  attempt.end = () => {
    if (current === attempt) {
      current = undefined;
      connection.socket.destroy();
      setTimeout(connect, 100);
    }
  };
  connection.socket.on("data", () => (attempt.heard = Date.now()));
  for (const ending of ["connection", "session", "sender", "receiver"].map((it) => `${it}_close`)) {
    container.on(ending, () => setImmediate(attempt.end));
  }
  for (const failure of ["disconnected", "error", "protocol_error"]) {
    container.on(failure, attempt.end);
  }
  current = attempt;
}

function tick() {
  const unsettled = current?.step();
  if (Date.now() - current?.heard > SILENCE_MS) {
    current.end();
  }
  fs.appendFileSync(file, lines.join(""));
  lines = [];
  if (isStopping && !unsettled) {
    process.exit(0);
  }
}

const commands = {
  pause: () => (isPaused = true),
  resume: () => (isPaused = false),
  leave: () => current?.end(),
  mark: (text) => (marker = text),
};
readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [name, argument] = line.split(" ");
    commands[name](argument);
  })
  .on("close", () => (isStopping = true));
connect();
setInterval(tick, TICK_MS);
