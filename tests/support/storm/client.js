// A rhea sender, or with a group a receiver, that writes all it does into a history.
// It goes from router to router whenever anything ends. Commands are lines on standard input.
"use strict";

const fs = require("node:fs");
const readline = require("node:readline");
const { setInterval, setTimeout } = require("node:timers");
const rhea = require("rhea");

const { ports, topic, group, file, first_link, rate } = JSON.parse(process.argv[2]);
const TICK_MS = 50;
const SILENCE_MS = 5000;
const WINDOW = 1000;
const PADDING = " ".repeat(80);

let lines = [];
let attempts = 0;
let isPaused = false;
let isStopping = false;
let marker = "";
let current;

const note = (event, words) => lines.push(`${Date.now()} ${event} ${topic} ${words}\n`);

function send(connection) {
  const link = first_link + attempts;
  const sender = connection.open_sender(topic);
  let [number, unsettled, allowance, last] = [0, 0, 0, Date.now()];
  for (const outcome of ["accepted", "rejected"]) {
    sender.on(outcome, ({ delivery }) => {
      note(outcome, delivery.numbered);
      unsettled--;
    });
  }
  return () => {
    allowance = Math.min(WINDOW, allowance + ((Date.now() - last) * rate) / 1000);
    last = Date.now();
    for (; allowance >= 1 && !isStopping && sender.sendable() && unsettled < WINDOW; allowance--) {
      const id = `${link}.${number++}`;
      note("sent", id);
      // One in a thousand is to be rejected.
      const isBad = number % 1000 === 0 && !marker;
      const message_annotations = isBad ? { "x-opt-bridge.partition": "none" } : undefined;
      sender.send({ body: id + PADDING + marker, message_annotations }).numbered = id;
      marker = "";
      unsettled++;
    }
    return unsettled;
  };
}

// Each tick settles what has come, the newest first, and keeps a few for the next.
function receive(connection) {
  const source = `${topic}/group.id/${group}`;
  const receiver = connection.open_receiver({ source, credit_window: 0, autoaccept: false });
  let held = [];
  receiver.on("message", ({ message, delivery }) => {
    const id = message.body.trimEnd();
    note("delivered", `${group} ${id}`);
    held.push({ id, delivery, waits: Math.random() < 0.01 ? 3 : 0 });
  });
  return () => {
    for (const { id, delivery } of held.filter((it) => it.waits-- === 0).reverse()) {
      note("finished", `${group} ${id}`);
      delivery.accept();
    }
    held = held.filter((it) => it.waits >= 0);
    if (!isPaused && receiver.is_open() && receiver.credit < WINDOW / 2) {
      receiver.add_credit(WINDOW - receiver.credit);
    }
    return 0;
  };
}

function connect() {
  const container = rhea.create_container();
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
