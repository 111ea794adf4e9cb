"""RabbitMQ, administered by Erlang calls because its own tools take seconds to start."""

import json
import os
import subprocess
import uuid

from support import TARGET, execute, until
from support.broker import free_port
from support.queues.base import QueueBroker
from support.queues.client import PASSWORD

HOME = TARGET / "stack/rabbitmq/env"

SETTINGS = """
listeners.tcp.1 = 127.0.0.1:{it.port}
listeners.ssl.1 = 127.0.0.1:{it.tls_port}
ssl_options.certfile = {it.identity.cert}
ssl_options.keyfile = {it.identity.key}
ssl_options.verify = verify_none
distribution.listener.interface = 127.0.0.1
anonymous_login_user = none
max_message_size = 268435456
definitions.import_backend = local_filesystem
definitions.local.path = {it.folder}/users.json
log.console = true
log.file = false
"""

# What each user may configure, write and read. Putting on a queue writes to the default exchange.
PERMISSIONS = {
    "admin": (".*", ".*", ".*"),
    "bridge": ("^$", "^amq\\.default$", ".*"),
    "getter": ("^$", "^$", ".*"),
}
USERS = {
    "vhosts": [{"name": "/"}],
    "users": [{"name": user, "password": PASSWORD, "tags": []} for user in PERMISSIONS],
    "permissions": [
        {"user": user, "vhost": "/", "configure": configure, "write": write, "read": read}
        for user, (configure, write, read) in PERMISSIONS.items()
    ],
}

# These also reach the short-lived nodes that the broker starts while it boots.
ERLANG_FLAGS = (
    "+S 2:2 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none"
    " -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
)

# Through RabbitMQ's own client of AMQP 0-9-1, which comes with the broker.
CONNECT = """
code:add_paths(filelib:wildcard("%(home)s/lib/rabbitmq/plugins/amqp_client-*/ebin")),
{ok, _} = application:ensure_all_started(amqp_client),
{ok, Login} = amqp_uri:parse("amqp://admin:%(password)s@127.0.0.1:%(port)d"),
{ok, Connection} = amqp_connection:start(Login),
{ok, Channel} = amqp_connection:open_channel(Connection),
"""
GET = """
{_, {amqp_msg, Fields, Body}} = amqp_channel:call(Channel, {'basic.get', 0, <<"%(queue)s">>, true}),
amqp_connection:close(Connection),
Type = case element(2, Fields) of undefined -> <<>>; Given -> Given end,
"hex" ++ binary_to_list(binary:encode_hex(<<Type/binary, 0, Body/binary>>))
"""
PUBLISH = """
amqp_channel:call(Channel, {'confirm.select', false}),
Publish = {'basic.publish', 0, <<>>, <<"%(queue)s">>, true, false},
ok = amqp_channel:call(Channel, Publish, {amqp_msg, {'P_basic', %(fields)s}, %(body)s}),
true = amqp_channel:wait_for_confirms(Channel),
amqp_connection:close(Connection)
"""
BASIC_FIELDS = [
    "content_type",
    "content_encoding",
    "headers",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
]

DEPTH = """
{ok, Queue} = rabbit_amqqueue:lookup(%s),
case amqqueue:get_pid(Queue) of
    Classic when is_pid(Classic) ->
        [{messages, Count}] = rabbit_amqqueue:info(Queue, [messages]), Count;
    Quorum ->
        {ok, {_, Count}, _} = ra:local_query(Quorum, fun rabbit_fifo:query_messages_total/1), Count
end
"""


def resource(queue):
    return f'rabbit_misc:r(<<"/">>, queue, <<"{queue}">>)'


def term(value):
    """Bytes, or a dict as a table of AMQP 0-9-1, in Erlang's notation."""
    if isinstance(value, dict):
        kinds = {bytes: "longstr", dict: "table"}
        entries = (f"{{{term(key)}, {kinds[type(it)]}, {term(it)}}}" for key, it in value.items())
        return f"[{', '.join(entries)}]"
    return "undefined" if value is None else f"<<{','.join(map(str, value))}>>"


class RabbitMQ(QueueBroker):
    preset = "rabbitmq"

    def __init__(self):
        super().__init__()
        (self.folder / "rabbitmq.conf").write_text(SETTINGS.format(it=self))
        (self.folder / "users.json").write_text(json.dumps(USERS))
        self.cookie, self.erlang_port, self.epmd = uuid.uuid4().hex, free_port(), None
        self.environment = {
            "PATH": f"{HOME}/bin:{os.environ['PATH']}",
            "HOME": self.folder,
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": f"{ERLANG_FLAGS} -setcookie {self.cookie}",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(self.erlang_port),
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder,
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput -ra wal_sync_method none",
            # With this the script becomes the broker, instead of staying as its parent.
            "RABBITMQ_ALLOW_INPUT": "true",
        }

    def start(self):
        with self.log.open("w") as log:
            options = {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL}
            # Erlang yields to whatever else is running, and then takes minutes to boot. In a
            # session of its own, Linux gives it a share of the processors.
            options |= {"stdout": log, "stderr": log, "start_new_session": True}
            self.epmd = subprocess.Popen([HOME / "bin/epmd"], **options)
            self.process = subprocess.Popen([HOME / "lib/rabbitmq/sbin/rabbitmq-server"], **options)

        def has_started():
            assert self.process.poll() is None, self.last_words()
            return "Server startup complete" in self.log.read_text()

        until(has_started, timeout=300)

    def kill(self):
        super().kill()
        if self.epmd:
            self.epmd.kill()
            self.epmd.wait()

    def evaluate(self, expression):
        command = [HOME / "lib/erlang/bin/erl_call", "-address", f"127.0.0.1:{self.erlang_port}"]
        command += ["-c", self.cookie, "-h", f"call-{uuid.uuid4().hex[:10]}", "-e"]
        result = execute(*command, code=None, input=f"{expression}.\n")
        assert result.stdout.startswith("{ok, "), result.stdout + result.stderr
        return result.stdout.strip().removeprefix("{ok, ").removesuffix("}")

    def declare(self, queue, *arguments):
        listed = ", ".join(arguments)
        call = f'declare({resource(queue)}, true, false, [{listed}], none, <<"admin">>)'
        self.evaluate(f"{{new, _}} = rabbit_amqqueue:{call}, ok")

    def create(self, queue, exclusive):
        """An exclusive queue is a quorum queue, and any other is classic."""
        arguments = [
            '{<<"x-dead-letter-exchange">>, longstr, <<>>}',
            f'{{<<"x-dead-letter-routing-key">>, longstr, <<"{self.dead_letters(queue)}">>}}',
        ]
        if exclusive:
            arguments.append('{<<"x-queue-type">>, longstr, <<"quorum">>}')
            arguments.append('{<<"x-single-active-consumer">>, bool, true}')
        self.declare(self.dead_letters(queue))
        self.declare(queue, *arguments)
        # A kill would lose a new quorum queue, whose name is written to disk only later.
        self.evaluate("lists:foreach(fun dets:sync/1, dets:all())")

    def stream(self):
        name = f"stream-{uuid.uuid4().hex[:10]}"
        self.declare(name, '{<<"x-queue-type">>, longstr, <<"stream">>}')
        return name

    def publish(self, queue, body, **properties):
        """Sends one message as a client of AMQP 0-9-1, whose strings may hold any bytes."""
        fields = ", ".join(term(properties.get(name)) for name in BASIC_FIELDS)
        self.as_client(PUBLISH, queue=queue, fields=fields, body=term(body))

    def get(self, queue):
        """The content type and the body of one message, as a client of AMQP 0-9-1 sees them."""
        digits = self.as_client(GET, queue=queue).strip('"').removeprefix("hex")
        return tuple(bytes.fromhex(digits).split(b"\0", 1))

    def as_client(self, script, **values):
        login = {"home": HOME, "password": PASSWORD, "port": self.port}
        return self.evaluate((CONNECT + script) % (login | values))

    def small_queue(self):
        """It refuses messages once it has three."""
        name = self.new_name()
        limit = '{<<"x-max-length">>, long, 3}'
        self.declare(name, limit, '{<<"x-overflow">>, longstr, <<"reject-publish">>}')
        return name

    def address(self, queue):
        return f"/queues/{queue}"

    def depth(self, queue):
        return int(self.evaluate(DEPTH % resource(queue)))
