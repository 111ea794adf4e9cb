// rhea behind the line protocol of support/drivers.py.
"use strict";

const readline = require("node:readline");
const rhea = require("rhea");

const [url, frameSize] = process.argv.slice(2);
const [host, port] = url.replace("amqp://", "").split(":");
const limits = frameSize ? { max_frame_size: Number(frameSize) } : {};
const connection = rhea.connect({ host, port: Number(port), reconnect: false, ...limits });

let receiver;
let delivery;
let arrived = [];

const event = (link, name) =>
  new Promise((resolve, reject) => {
    link.once(name, resolve);
    link.once("rejected", (context) => reject(context.delivery.remote_state.error));
    link.once(link.is_sender() ? "sender_error" : "receiver_error", () => reject(link.error));
  });

async function open(options) {
  receiver = connection.open_receiver({ autoaccept: false, ...options });
  arrived = [];
  receiver.on("message", (context) => arrived.push(context));
  const refused = event(receiver, "receiver_close");
  refused.catch(() => {});
  await event(receiver, "receiver_open");
  // A refusal is an attach with no source, and its reason follows.
  if (!receiver.source?.address) {
    await refused;
  }
}

const commands = {
  async send(address, body, key, partition) {
    const sender = connection.open_sender(address);
    await event(sender, "sendable");
    const annotations = {
      ...(key && { "x-opt-bridge.key": key }),
      ...(partition && { "x-opt-bridge.partition": Number(partition) }),
    };
    sender.send({ body, message_annotations: annotations, application_properties: { colour: "red" } });
    await event(sender, "accepted").finally(() => sender.close());
  },

  attach(address, partition, offset, selector) {
    const number = (text) => (Number.isNaN(Number(text)) ? text : Number(text));
    const filter = {
      ...(partition && { "enmasse:partition-filter:uint": number(partition) }),
      ...(offset && { "enmasse:offset-filter:ulong": number(offset) }),
      ...(selector && rhea.filter.selector(selector)),
    };
    return open({ source: { address, filter } });
  },

  async receive() {
    if (!arrived.length) {
      await event(receiver, "message");
    }
    const context = arrived.shift();
    const { body, message_annotations: place, application_properties: properties } = context.message;
    delivery = context.delivery;
    const fields = ["partition", "offset", "key"].map((name) => place[`x-opt-bridge.${name}`]);
    return [body.content ?? body, ...fields, properties?.colour];
  },

  settle: (outcome) => delivery[outcome](),

  async drain(address) {
    await open({ source: address, credit_window: 0, autoaccept: true });
    receiver.add_credit(100);
    receiver.drain_credit();
    await event(receiver, "receiver_drained");
    return [arrived.length];
  },

  async detach() {
    receiver.close();
    await event(receiver, "receiver_close");
  },

  temporary: () => open({ source: { dynamic: true } }),
};

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...values] = line.split("\t");
    try {
      console.log(["ok", ...((await commands[name](...values)) ?? [])].join("\t"));
    } catch (error) {
      console.log(`error\t${error.condition}: ${error.description ?? error}`);
    }
  }
  connection.close();
}

main();
