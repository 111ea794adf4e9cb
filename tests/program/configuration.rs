//! What a configuration file may hold, and what its errors say.

use amqp_kafka_router::Config;

fn problems(text: &str) -> Vec<String> {
    let error = Config::from_toml(text).unwrap_err().to_string();
    error.lines().map(|line| line.trim_start_matches("configuration:").to_owned()).collect()
}

/// Kafka's values are hidden from this, and are covered by the tests against real Kafka.
fn meaning(config: Result<Config, amqp_kafka_router::Error>) -> String {
    format!("{:?}", config.unwrap())
}

#[test]
fn every_example_file_is_valid() {
    let files = std::fs::read_dir("config").unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|it| it == "toml")).collect();
    assert!(files.len() >= 2);
    files.into_iter().for_each(|path| drop(Config::from_file(path).unwrap()));
}

#[test]
fn the_limits_in_the_reference_file_are_the_defaults() {
    let limits = |config: String| config[config.find("limits:").unwrap()..].to_owned();
    assert_eq!(
        limits(meaning(Config::from_file("config/router.toml"))),
        limits(meaning(Ok(Config::default())))
    );
}

#[test]
fn every_problem_is_reported_in_one_run_with_its_line_and_key() {
    let text = r#"[[listener]]
        adress = "127.0.0.1:1"
        [kafka]
        bootstrap.server = "k:9092"
        [[topic]]
        match = "a["
        on_reject = "drop"
        max_deliveries = 0
        [limits]
        memory = "lots"
        idle_timeout = 30
        [htpp]"#;
    let wanted = [
        "1: listener: it needs an `address`",
        "2: listener.adress: unknown key; did you mean `address`?",
        "4: kafka.bootstrap.server: unknown key; did you mean `bootstrap.servers`?",
        "6: topic.match: error parsing glob 'a['",
        "7: topic.on_reject: \"drop\" is not one of: dead-letter, skip, detach",
        "8: topic.max_deliveries: \"0\" is not a whole number from 1",
        "10: limits.memory: \"lots\" is not a size",
        "11: limits.idle_timeout: \"30\" is not a duration",
        "12: htpp: unknown key; did you mean `http`?",
    ];
    let found = problems(text);
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    for (found, wanted) in found.iter().zip(wanted) {
        assert!(found.starts_with(wanted), "{found}");
    }
}

#[test]
fn a_value_that_cannot_be_read_is_not_also_called_missing() {
    let text = r#"
        listener = [{ address = "[::1]:1", tls = { cert = "a", key = "b", client_ca = "c" } }]
        user = [{ name = "meter" }]
        [kafka]
        security.protocol = "sasl_ssl"
        sasl = { mechanism = "PLAIN", username = "u", password = "${NO_SUCH_VARIABLE}" }"#;
    let [listener, password] = &problems(text)[..] else { panic!("{:#?}", problems(text)) };
    assert!(listener.contains("c cannot be read") && password.contains("NO_SUCH_VARIABLE"));
}

#[test]
fn actions_need_a_token() {
    let wanted = "2: http.actions: it needs http.token or http.token_file";
    assert_eq!(problems("[http]\nactions = true"), [wanted]);
    Config::from_toml("[http]\nactions = true\ntoken = '0123456789abcdef'").unwrap();
}

#[test]
fn kafka_properties_that_would_break_a_guarantee_are_refused_under_every_name() {
    for (property, words) in [
        ("acks = 0", "accepted before Kafka has it"),
        ("producer.request.required.acks = '0'", "accepted before Kafka has it"),
        ("'topic.acks' = 0", "accepted before Kafka has it"),
        ("consumer.enable.auto.commit = true", "automatic commits"),
        ("auto.commit.enable = 'TRUE'", "automatic commits"),
        ("enable.auto.offset.store = 1", "automatic commits"),
        ("enable.idempotence = false", "duplicate and reorder"),
        ("enable.idempotence = \"False\"", "duplicate and reorder"),
        ("producer = { acks = 1, max.in.flight = 5 }", "one request in flight"),
        ("max.in.flight = 6", "max.in.flight"),
        ("group.id = 'g'", "names its group"),
        ("partitioner = 'random'", "places records itself"),
        ("test.mock.num.brokers = 1", "--embedded"),
        ("consumer.linger.ms = 5", "[kafka.producer]"),
        ("linger.ms = 'soon'", "Invalid value"),
        ("bootstrap.servers = 'k:90922'", "\"k:90922\" is not a broker"),
    ] {
        let found = problems(&format!("[kafka]\n{property}"));
        assert!(found.len() == 1 && found[0].contains(words), "{property}: {found:?}");
    }
}

#[test]
fn no_error_and_no_debug_text_repeats_a_password() {
    for line in [
        "sasl.pasword = 's3cret'",
        "sasl.password = s3cret",
        "sasl.password = 's3cret",
        "sasl.password = 'x${s3cret'",
    ] {
        let found = problems(&format!("[kafka]\n{line}")).concat();
        assert!(found.starts_with("2: ") && !found.contains("s3cret"), "{found}");
    }
    assert!(!meaning(Config::from_toml("kafka.sasl.password = 's3cret'")).contains("s3cret"));
}

#[test]
fn a_variable_is_read_from_the_environment_and_a_missing_one_is_named() {
    let from_variable = Config::from_toml("topic = { match = 'a${CARGO_PKG_NAME}' }");
    assert_eq!(
        meaning(from_variable),
        meaning(Config::from_toml("topic = { match = 'aamqp-kafka-router' }"))
    );
    assert_eq!(
        problems("kafka.client.id = '${NO_SUCH_VARIABLE}'"),
        ["1: kafka.client.id: the environment variable NO_SUCH_VARIABLE is not set"]
    );
}

#[test]
fn a_file_as_windows_saves_it_means_the_same() {
    let clean = std::fs::read_to_string("config/payments.toml").unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n").replace("= 3", "= \"3\""));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/windows.toml");
    for bytes in [windows.as_bytes(), &utf16] {
        std::fs::write(path, bytes).unwrap();
        assert_eq!(meaning(Config::from_file(path)), meaning(Config::from_toml(&clean)));
    }
}

const BRIDGE: &str = "[[bridge]]
    name = 'b'
    direction = 'to-kafka'
    broker = 'ibm-mq'
    url = 'amqp://mq'
    queue = 'Q'
    topic = 't'
";

#[test]
fn a_bridge_that_could_not_do_what_it_says_is_refused() {
    let changed = |from, to| BRIDGE.replace(from, to);
    let mq = changed("amqp://mq", "mq://mq/QM1?channel=C");
    let keys = |name| format!("{mq}tls = {{ cipher = 'C', key_repository = '{name}' }}\n");
    for (text, words) in [
        (mq.replace("ibm-mq", "artemis"), "an mq:// URL needs broker = \"ibm-mq\""),
        (mq.replace("//mq/", "//mq(1414)/"), "the port goes after a colon"),
        (mq.replace("?channel=C", ""), "it must name the channel"),
        (mq.replace("=C", "=C&password=s3cret"), "and nothing else"),
        (mq.replace("//mq", "//u:s3cret@mq"), "set `username` and `password` instead"),
        (mq.replace("=C", &format!("={}", "C".repeat(21))), "channel's name has 1 to 20"),
        (mq.replace("'Q'", "'my-queue'"), "queue's name has 1 to 48"),
        (mq.replace("'mq://mq/QM1?channel=C'", "['mq://a?channel=C', 'b']"), "begin with mq://"),
        (format!("{mq}tls.key_repository = 'key'"), "it needs a `cipher`"),
        (keys("a") + &keys("b").replacen("'b'", "'c'", 1), "one key repository for all"),
        (format!("{BRIDGE}annotations_as_headers = ['routing-key']"), "begins with x-"),
        (format!("{BRIDGE}body = 'bytes'"), "does not apply to a to-kafka bridge"),
        (changed("queue = 'Q'", ""), "1: bridge: it needs a `queue`"),
        (changed("'b'", "'a b'"), "2: bridge.name: it must be 1 to 100 letters"),
        (changed("ibm-mq", "mq"), "one of: ibm-mq, artemis, activemq, rabbitmq, qpid, generic"),
        (changed("'amqp://mq'", "[]"), "5: bridge.url: there must be at least one"),
        (changed("//mq", "//u:s3cret@mq"), "set `username` and `password` instead"),
        (changed("//mq", "//mq/vhost"), "it must end after the port"),
        (changed("'t'", "'__consumer_offsets'"), "internal topics"),
        (BRIDGE.repeat(2), "9: bridge.name: another bridge is named \"b\""),
        (format!("{BRIDGE}oversize = 'reject'"), "ibm-mq cannot reject a message"),
        (format!("{BRIDGE}partition_by = 'id'"), "json:/POINTER, default"),
        (format!("{BRIDGE}on_reject = 'retry'"), "does not apply to a to-kafka bridge"),
        (format!("{BRIDGE}virtual_host = 'v'"), "only rabbitmq"),
        (format!("{BRIDGE}sasl_mechanism = 'PLAIN'"), "it needs a `username`"),
        (changed("to-kafka", "from-kafka") + "senders_may = ['route']", "one of: schedule"),
        (changed("ibm-mq", "activemq").replace("'Q'", "'Q,topic://T'"), "it names a topic"),
        (format!("{BRIDGE}password = 's3cret'"), "it needs a `username`"),
        (format!("{BRIDGE}username = 'u'"), "it needs a `password`"),
        (format!("{BRIDGE}tls = {{}}"), "must begin with amqps://"),
        (changed("amqp:", "amqps:") + "tls.ca = 'absent.crt'", "absent.crt cannot be read"),
    ] {
        let found = problems(&text);
        assert!(found.len() == 1 && found[0].contains(words), "{words}: {found:?}");
        assert!(!found[0].contains("s3cret"));
    }
    let with_login = format!("{BRIDGE}username = 'u'\npassword = 's3cret'");
    assert!(!meaning(Config::from_toml(&with_login)).contains("s3cret"));
}
